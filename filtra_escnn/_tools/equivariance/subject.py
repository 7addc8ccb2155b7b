"""The model under measurement, as a function of arrays."""

from collections.abc import Callable
from numbers import Number
from typing import NamedTuple

import numpy as np
import torch

from ..._hosts.geometric import is_field_type, is_geometric, tensor_of
from ..._hosts.protocols import FieldType
from ..calling import Caller, typical_tensor
from ..copying import copy_model
from ..watching import leaves
from .actions import Action, action_of
from .inputs import Inputs


class Output(NamedTuple):
    values: np.ndarray  # [batch, channels, height, width], in float64.
    field_type: FieldType | None


class Subject:
    """A function, or a copy of a module in eval mode."""

    def __init__(self, module: Callable[..., object]) -> None:
        self.names: dict[torch.nn.Module, str] = {}
        self.like = torch.empty(0)
        if isinstance(module, torch.nn.Module):
            module = copy_model(module)
            module.eval()
            self.names = {part: name for name, part in module.named_modules()}
            self.like = typical_tensor(module)
        self.module = module
        self._actions: dict[FieldType, Action | None] = {}
        self._callers: dict[tuple[FieldType, ...], Caller] = {}

    def declared(self, attribute: str) -> list[FieldType]:
        """The distinct `in_type`s or `out_type`s of the modules, in the order of their making."""
        found = (getattr(part, attribute, None) for part in self.names)
        return list(dict.fromkeys(filter(is_field_type, found)))

    def action(self, field_type: FieldType) -> Action | None:
        if field_type not in self._actions:
            known = *self._actions, *self.declared("in_type"), *self.declared("out_type")
            self._actions[field_type] = action_of(field_type, [other.gspace for other in known])
        return self._actions[field_type]

    @torch.no_grad()
    def __call__(self, inputs: Inputs, batches: list[np.ndarray]) -> dict[str, Output]:
        """Each tensor that the model returns, by its place in the result."""
        in_types = tuple(entry.field_type for entry in inputs.each)
        call = self._callers.setdefault(in_types, Caller(self.module, *in_types))
        result = call(*[torch.tensor(batch).to(self.like) for batch in batches])
        outputs = {
            path: _output(path, leaf)
            for path, leaf in leaves(result).items()
            if not isinstance(leaf, Number | str | None)
        }
        return outputs or {"": _output("", result)}


def as_images(tensor: torch.Tensor) -> np.ndarray:
    """A float64 copy of shape [batch, channels, height, width], from one with 1, 2 or 4 axes."""
    array = tensor.detach().to("cpu", torch.float64, copy=True).numpy()
    return array if array.ndim == 4 else array.reshape(len(array), -1, 1, 1)


def _output(path: str, leaf: object) -> Output:
    tensor = tensor_of(leaf)
    if tensor is None or tensor.dim() not in (1, 2, 4):
        found = f"a {type(leaf).__name__}" if tensor is None else f"of shape {tuple(tensor.shape)}"
        raise TypeError(
            f"output{path} is {found}; wrap the module to return tensors of shape [batch], "
            "[batch, channels] or [batch, channels, height, width], or tuples or dicts of them"
        )
    return Output(as_images(tensor), leaf.type if is_geometric(leaf) else None)
