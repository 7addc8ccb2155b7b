"""A layer of a fast export: a filter that no longer changes, with what follows it fused in."""

from collections.abc import Hashable
from typing import NamedTuple, TypedDict

import torch
from torch import Tensor
from torch.fx.node import Argument

from .._basis.basis import Expander, Layer
from .._fourier import call
from .._fourier.backend import Finish
from .._fourier.keys import plan_from_key
from .._fourier.plan import Plan
from .._torch import is_eager, version_of
from .chooser import Chooser
from .convolvers import Convolver, Dense, Fourier
from .geometry import Geometry

FORMAT = 1


class Description(TypedDict):
    """With the filter and the bias, it is all that a saved file holds."""

    format: int
    geometry: dict[str, Argument]  # As torch's functions name it.
    plans: list[str]
    algorithm: str
    rectifies: bool


class _Kept(NamedTuple):
    values: tuple[Hashable, ...]  # What the operands were made from,
    source: Tensor  # which is held, so that nothing else takes its address.
    rows: Tensor
    packed: Tensor | None


class FixedConvolution(Layer):
    """Its `weights` are the dense filter, which serves wherever the kernel would not."""

    bias: Tensor

    def __init__(self, description: Description, weights: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.description = description
        self.register_buffer("weights", weights)
        self.register_buffer("bias", bias)
        self._start()

    def _start(self) -> None:
        description = self.description
        if description["format"] != FORMAT:
            raise ValueError(
                f"this exported model has format {description['format']}; upgrade filtra-escnn"
            )
        plans = [plan_from_key(key) for key in description["plans"]]
        geometry = Geometry.of(description["geometry"], plans[0].group.dimensions)
        expander = _WholeFilter(geometry, plans)
        self._chooser = Chooser(geometry, expander, description["algorithm"], plans)
        self._last: tuple[tuple[Hashable, ...], Convolver] | None = None
        self._kept: _Kept | None = None

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        finish = Finish(residual, self.description["rectifies"])
        weights, bias = self.weights, self.bias
        if not is_eager() or weights.requires_grad or bias.requires_grad:
            convolver = self._chooser.choose(self, x, False)[0]
            return finish.apply(convolver.convolve(x, *convolver.expand(self)))
        convolver = self._convolver_for(x)
        if not isinstance(convolver, Fourier):
            return finish.apply(convolver.convolve(x, weights, bias))
        kept = self._operands(convolver, weights)
        return convolver.call.finished(x, kept.rows, bias, kept.packed, finish)

    def _convolver_for(self, x: Tensor) -> Convolver:
        case, last = (x.shape, x.stride(), x.dtype, x.device, call.settings(x.device)), self._last
        if last is None or last[0] != case:
            with torch.no_grad():  # The rule would count the making of a filter.
                self._last = last = case, self._chooser.choose(self, x, False)[0]
        return last[1]

    def _operands(self, convolver: Fourier, weights: Tensor) -> _Kept:
        if weights.is_inference():  # It does not count its changes.
            with torch.inference_mode(False):
                self.weights = weights = weights.clone()
        problem, kept = convolver.call.problem, self._kept
        values = problem.plan, problem.dtype, weights.data_ptr(), version_of(weights)
        if kept is None or kept.values != values:
            with torch.inference_mode(False):  # A later call may save them for a backward pass.
                rows = convolver.operand(self, weights)
                self._kept = kept = _Kept(values, weights.detach(), rows, convolver.pack(rows))
        return kept

    def extra_repr(self) -> str:
        shape, description = list(self.weights.shape), self.description
        return f"{shape}, algorithm={description['algorithm']!r}, relu={description['rectifies']}"

    def __getstate__(self) -> dict[str, object]:
        return {k: v for k, v in vars(self).items() if k not in ("_chooser", "_last", "_kept")}

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        self._start()


class _WholeFilter(Expander):
    takes_any_weights = False

    def __init__(self, geometry: Geometry, plans: list[Plan]) -> None:
        self._oriented = Dense(geometry, self).oriented
        self._firsts = {p.takes_cosets: p.targets[0].channels[:, 0].tolist() for p in plans}

    def filter(self, layer: Layer, weights: Tensor) -> Tensor:
        return self._oriented(weights.reshape(*weights.shape[:2], -1))

    def first_rows(self, layer: Layer, weights: Tensor, of_cosets: bool) -> Tensor:
        return weights[self._firsts[of_cosets]]

    def bias(self, layer: Layer, bias: Tensor) -> Tensor:
        return bias
