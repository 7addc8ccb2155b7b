"""A layer of a fast export: weights that no longer train, with what follows them fused in."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple, TypedDict

import torch
from torch import Tensor
from torch.fx.node import Argument
from torch.nn import Parameter

from .._basis.basis import Layer
from .._fourier import call
from .._fourier.backend import Finish
from .._fourier.cpu.staging import can_halve, convolution_steps, joins_runs
from .._fourier.keys import plan_from_key
from .._native.stage import Planned, Stage
from .._torch import is_eager, own_buffers, own_parameters
from .chooser import Chooser
from .convolvers import Convolver, Fourier
from .frozen import Frozen, freeze
from .geometry import Geometry
from .spans import FiltraSpan, PlanSpan, Span, StoredRecipe, WholeFilter

FORMAT = 2
# A record's numbers are about as large as the first, and two that agree differ by under the second.
RECORD_SCALE, RECORD_NOISE = 10**6, 100


class StoredLayer(TypedDict):
    """With the weights, the bias and the record, it is all that a saved file holds."""

    format: int
    geometry: dict[str, Argument]  # As torch's functions name it.
    dimensions: int
    plans: list[str]  # Their keys.
    recipe: StoredRecipe | None  # A FILTRA layer's. Any other has a `PlanSpan`.
    algorithm: str
    rectifies: bool


class ForeignFilter(ValueError):
    """No weights of a layer give this filter."""


class Prepared(NamedTuple):
    """What serves inputs like the last. It is replaced whole, so threads can share it."""

    case: tuple[Hashable, ...]
    convolver: Convolver
    frozen: Frozen | None


class FixedConvolution(Layer, Stage):
    """Its `record` tells a checkpoint whose weights mean the same from any other."""

    bias: Tensor

    def __init__(self, description: StoredLayer, kernel: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.description = description
        self._start()
        self.weights = Parameter(self._weights_of(kernel), requires_grad=False)
        self.bias = Parameter(bias, requires_grad=False)
        self.register_buffer("record", self._record().to(kernel.device))
        self._follow()

    def _follow(self) -> None:
        with torch.inference_mode(False):  # Or the tables could never take part in a gradient.
            self._span.move(self.weights.device, self.weights.dtype)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "FixedConvolution":
        super()._apply(fn, recurse)
        self._follow()
        return self

    def _start(self) -> None:
        description = self.description
        if description["format"] not in (1, FORMAT):
            raise ValueError(
                f"this exported model has format {description['format']}; upgrade filtra-escnn"
            )
        plans = [plan_from_key(key) for key in description["plans"]]
        dimensions = plans[0].group.dimensions if plans else description["dimensions"]
        geometry = Geometry.of(description["geometry"], dimensions)
        self._span: Span
        if recipe := description.get("recipe"):
            self._span = FiltraSpan(recipe, geometry.kernel_size)
        else:
            self._span = (WholeFilter if description["format"] == 1 else PlanSpan)(geometry, plans)
        self._chooser = Chooser(
            geometry, self._span, description["algorithm"], plans or "it has no plan"
        )
        self._prepared = Prepared((), self._chooser.dense, None)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        finish = Finish(residual, self.description["rectifies"])
        if not is_eager() or self.weights.requires_grad or self.bias.requires_grad:
            convolver, frozen = self._chooser.choose(self, x, False)[0], None
        else:
            _, convolver, frozen = self.prepare(x)
        if frozen is None:
            return finish.apply(convolver.convolve(x, *convolver.expand(self)))
        if isinstance(convolver, Fourier):
            return convolver.call.finished(x, *frozen.operands, finish)
        return finish.apply(convolver.convolve(x, *frozen.operands))

    def prepare(self, x: Tensor) -> Prepared:
        """The convolver for this input, and its operands for the weights as they are now."""
        case = x.shape, x.stride(), x.dtype, x.device, call.settings(x.device)
        last, convolver, frozen = self._prepared
        if case != last:
            with torch.no_grad():  # The rule would count the making of a filter.
                convolver = self._chooser.choose(self, x, False)[0]
        fresh = freeze(self, convolver, frozen)
        prepared = Prepared(case, convolver, fresh)
        if case != last or fresh is not frozen:
            self._prepared = prepared
        return prepared

    def plan(self, *shapes: torch.Size) -> Planned | None:
        """The second shape is the residual's."""
        x = torch.empty((), device="cpu", dtype=torch.float32).expand(shapes[0])
        found = self._chooser.by_kernel(self, x)
        if not isinstance(found, Fourier) or not joins_runs(problem := found.call.problem):
            return None
        sides = problem.shapes()["x"], problem.shapes()["y"]
        given, shape = map(torch.Size, sides[::-1] if problem.transposed else sides)
        if shapes != (given, shape)[: len(shapes)] or self._chooser.geometry.pads_first:
            return None

        parameters = own_parameters(self)

        def constants() -> tuple[Tensor, Tensor] | None:
            last = self._prepared
            frozen = freeze(self, found, last.frozen)
            if frozen is None or any(p.requires_grad for p in parameters.values() if p is not None):
                return None
            if frozen is not last.frozen:
                self._prepared = last._replace(frozen=frozen)
            _, bias, packed = frozen.operands
            if packed is None or bias is None:
                return None
            return (packed, bias) if (bias.shape, bias.dtype) == (shape[1:2], x.dtype) else None

        steps = partial(convolution_steps, problem, self.description["rectifies"])
        halved = None
        if len(shapes) == 1 and can_halve(problem):
            smaller = torch.Size([*shape[:2], *(side // 2 for side in shape[2:])])
            halved = Planned(smaller, partial(steps, halves=True), constants)
        return Planned(shape, steps, constants, halved=halved)

    def _weights_of(self, kernel: Tensor) -> Tensor:
        """Those that give a filter, as torch's convolutions take it."""
        dense, exact = self._chooser.dense, kernel.detach().cpu().double()
        weights = self._span.fit(dense.oriented(exact.reshape(*exact.shape[:2], -1)))
        found = dense.operand(self, weights)
        allowed = torch.finfo(kernel.dtype).eps ** 0.7 * exact.norm()
        if not (found - exact).norm() <= allowed:
            raise ForeignFilter("they are not a filter that the layer's group and basis allow")
        return weights.to(kernel)

    def _record(self) -> Tensor:
        """Eight sums over the filter of some fixed weights, as integers, which no cast rounds."""
        kernel = self._span.filter(self, _noise(self._span.dimension, 1).flatten()).flatten(1)
        sums = (kernel @ _noise(kernel.shape[1], 8) * _noise(len(kernel), 8)).sum(0)
        return (sums * RECORD_SCALE / kernel.norm()).long()

    def _checked(self, weights: Tensor, record: Tensor | None) -> dict[str, Tensor]:
        """What to load for a checkpoint's tensors. One in format 1 holds the whole filter."""
        own = {"record": self._record()} if hasattr(self, "record") else {}
        if weights.dim() > 1:
            if weights.shape != (shape := self._chooser.dense.expand(self)[0].shape):
                raise ForeignFilter(f"their shape is {list(weights.shape)}, not {list(shape)}")
            return own | {"weights": self._weights_of(weights).view(self.weights.shape)}
        if record is None or not own:
            raise ForeignFilter("there is no record of what they mean")
        if (record.cpu() - own["record"]).abs().max() > RECORD_NOISE:
            raise ForeignFilter("they belong to another group, basis or list of fields")
        return {}

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: object) -> None:
        weights = state.get(prefix + "weights")
        if weights is not None and not weights.is_meta:
            try:
                checked = self._checked(weights, state.get(prefix + "record"))
            except ForeignFilter as error:
                raise RuntimeError(
                    f"{prefix}weights cannot be loaded into this fast export, since {error}; load "
                    "them into the model that they came from, and export that"
                ) from None
            state.update({prefix + name: tensor for name, tensor in checked.items()})
        super()._load_from_state_dict(state, prefix, *rest)

    def extra_repr(self) -> str:
        description = self.description
        return f"algorithm={description['algorithm']!r}, relu={description['rectifies']}"

    def __getstate__(self) -> dict[str, object]:
        return {k: v for k, v in vars(self).items() if k not in ("_span", "_chooser", "_prepared")}

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        self._start()
        if "weights" in own_buffers(self):  # As format 1 was written.
            for name in "weights", "bias":
                setattr(self, name, Parameter(getattr(self, name), requires_grad=False))
        self._follow()


def _noise(rows: int, columns: int) -> Tensor:
    """The same on every machine, unlike a generator's."""
    counts = torch.arange(1, rows * columns + 1, device="cpu")
    return ((counts * counts % 1_000_003).double().sin()).view(rows, columns)
