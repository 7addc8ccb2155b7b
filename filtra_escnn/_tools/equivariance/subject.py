"""The model under measurement, as a function from test images to arrays."""

from collections.abc import Callable
from contextlib import suppress
from numbers import Number
from typing import NamedTuple

import numpy as np
import torch

from ..._hosts.geometric import is_geometric, owner, tensor_of
from ..._hosts.protocols import FieldType
from ..calling import Caller, declared_types, typical_tensor
from ..copying import copy_model
from ..watching import Model, leaves
from .actions import Action, Symmetries
from .inputs import Inputs

ROUNDING = 1e-4  # An error below this is put down to float32.
# For a model that takes its input in another layout.
WRAPPERS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "x.movedim(1, -1)": lambda x: x.movedim(1, -1),
    "x[:, None]": lambda x: x[:, None],
    "x[:, :, None]": lambda x: x[:, :, None],
}


class Batch(NamedTuple):
    values: np.ndarray  # [batch, channels, *sides]
    field_type: FieldType | None


class Subject:
    """A function, or a copy of a module in eval mode."""

    def __init__(self, model: Model, dtype: torch.dtype | None = None) -> None:
        self.names: dict[torch.nn.Module, str] = {}
        self.like = torch.empty(0)
        if isinstance(model, torch.nn.Module):
            model = copy_model(model)
            if dtype is not None:
                model.train()  # A stock layer drops its filter.
                model.to(dtype)
            model.eval()
            self.names = {part: name for name, part in model.named_modules()}
            self.like = typical_tensor(model)
        self.model, self.rounding = model, max(ROUNDING, 10 * torch.finfo(self.like.dtype).eps)
        self._has_run = False
        self._groups: list[Symmetries] = []  # A gspace on a point has no hash.
        self._callers: dict[tuple[FieldType, ...], Caller] = {}

    def action(self, field_type: FieldType) -> Action:
        space = field_type.gspace
        group = next((group for group in self._groups if group.space == space), None)
        if group is None:
            declared = declared_types(self.names, "in_type", "out_type")
            known = [*(other.space for other in self._groups), *(x.gspace for x in declared)]
            self._groups.append(group := Symmetries(owner(field_type), space, known, self.names))
        return Action(group, field_type.representations)

    def tensors(self, inputs: Inputs) -> list[torch.Tensor]:
        batches = inputs.batches(np.float64 if self.like.dtype == torch.float64 else np.float32)
        return [as_tensor(x, self.like) for x in batches]

    def __call__(self, inputs: Inputs) -> dict[str, Batch]:
        return self.on(tuple(entry.field_type for entry in inputs.each), self.tensors(inputs))

    @torch.no_grad()
    def on(self, in_types: tuple[FieldType, ...], tensors: list[torch.Tensor]) -> dict[str, Batch]:
        """Each tensor that the model returns, by its place in the result."""
        call = self._callers.setdefault(in_types, Caller(self.model, *in_types))
        device = self.like.device
        # Every call draws the same random numbers, and the user's stay as they were.
        with torch.random.fork_rng([device] * (device.type != "cpu"), device_type=device.type):
            try:
                result = call(*tensors)
            except (ValueError, IndexError, RuntimeError, AssertionError) as error:
                shapes = " and ".join(str(tuple(x.shape)) for x in tensors)
                advice = "" if self._has_run else _wrapper_that_runs(call, tensors)
                given = f"The module was given the shape {shapes}, and size= sets the sides."
                error.args = (f"{error}\n{given}{advice}",)
                raise
        self._has_run = True
        outputs = {
            path: _output(path, leaf)
            for path, leaf in leaves(result).items()
            if not isinstance(leaf, Number | str | None)
        }
        return outputs or {"": _output("", result)}


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """As [batch, channels, *sides]. It may share the memory."""
    tensor = tensor.detach().cpu()  # Before any cast: MPS has no float64.
    array = tensor.to(torch.promote_types(tensor.dtype, torch.float32)).numpy()
    return array[:, None] if array.ndim == 1 else array


def as_tensor(batch: np.ndarray, like: torch.Tensor) -> torch.Tensor:
    is_contiguous = batch.flags.c_contiguous and min(batch.strides) >= 0
    return torch.from_numpy(batch if is_contiguous else batch.copy()).to(like.dtype).to(like.device)


def _wrapper_that_runs(call: Caller, tensors: list[torch.Tensor]) -> str:
    for text, wrapper in WRAPPERS.items():
        with suppress(Exception):  # The caller raises the model's own error in any case.
            call(*(wrapper(x) if x.dim() > 2 else x for x in tensors))
            return (
                f" It runs on another layout, so measure lambda x: model({text}), and return any "
                "images as [batch, channels, *sides]."
            )
    return ""


def _output(path: str, leaf: object) -> Batch:
    tensor = tensor_of(leaf)
    if tensor is None or tensor.dim() not in (1, 2, 4, 5):
        found = f"a {type(leaf).__name__}" if tensor is None else f"of shape {tuple(tensor.shape)}"
        raise TypeError(
            f"output{path} is {found}; wrap the module to return tensors of shape [batch], "
            "[batch, channels] or [batch, channels, *sides] with two or three sides, or tuples or "
            "dicts of them"
        )
    if tensor.is_complex():
        raise TypeError(f"output{path} is complex; return its real and imaginary parts as channels")
    return Batch(as_array(tensor), leaf.type if is_geometric(leaf) else None)
