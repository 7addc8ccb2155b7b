"""The arguments of one call of a model, and its outputs, as plain tensors."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Literal

import torch

from ..._hosts.geometric import is_field_type, is_geometric, tensor_of
from ..._torch import pytree
from ..calling import Caller, Wrapping, wrap
from ..watching import leaves

Extent = Literal["batch", "image"]
EXTENTS: tuple[Extent, ...] = "batch", "image"


@dataclass(frozen=True)
class Examples:
    arguments: tuple[object, ...]  # With plain tensors, as the exported module takes them.
    field_types: Wrapping  # What the model needs each tensor wrapped in.

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [x for x in pytree.tree_leaves(self.arguments) if isinstance(x, torch.Tensor)]

    @property
    def batch(self) -> int:
        """The length of the first tensor. Those of the same length are taken to share its batch."""
        return next((len(x) for x in self.tensors if x.dim()), 0)

    def axes(self, x: torch.Tensor, extent: Extent) -> range:
        if extent == "image":
            return range(2, x.dim())
        return range(x.dim() > 0 and len(x) == self.batch)

    def resized(self, extent: Extent, size: int) -> "Examples":
        """With the first item of the batch, or the first pixel, this many times."""
        tensors = []
        for x in self.tensors:
            for axis in self.axes(x, extent):
                x = torch.cat([x.narrow(axis, 0, 1)] * size, axis)
            tensors.append(x)
        return Examples(self.filled(tensors), self.field_types)

    def filled(self, tensors: Sequence[object]) -> tuple[object, ...]:
        """The arguments, with other things in the places of their tensors."""
        remaining = iter(tensors)
        return pytree.tree_map_only(torch.Tensor, lambda _: next(remaining), self.arguments)

    def wrapped(self, tensors: Sequence[torch.Tensor]) -> tuple[object, ...]:
        """The arguments around these tensors, as the model takes them."""
        return self.filled(wrap(tensors, self.field_types))

    def call(self, model: Callable[..., object], tensors: Sequence[torch.Tensor]) -> object:
        return plain_outputs(model(*self.wrapped(tensors)))

    def outputs(self, model: Callable[..., object]) -> object:
        """A model's outputs. The examples and the random generators stay as they were."""
        with torch.random.fork_rng({x.device for x in self.tensors if x.is_cuda}):
            return self.call(model, [x.clone() for x in self.tensors])

    def unwrapped(self) -> "Examples":
        return Examples(self.arguments, (None,) * len(self.field_types))


def examples_for(model: torch.nn.Module, arguments: tuple[object, ...]) -> Examples:
    """A model that declares its `in_type` may be given a plain tensor, whichever it takes."""
    for path, leaf in leaves(arguments).items():
        if tensor_of(leaf) is None and not isinstance(leaf, Number | str | None):
            raise TypeError(
                f"examples{path} is a {type(leaf).__name__}; use tensors, GeometricTensors, "
                "numbers or strings, or tuples, lists or dicts of them"
            )
        if is_geometric(leaf) and getattr(leaf, "coords", None) is not None:
            raise TypeError(f"examples{path} has coords; pass those as a plain tensor of their own")
    found = [leaf for leaf in leaves(arguments).values() if tensor_of(leaf) is not None]
    if not found:
        raise TypeError(f"examples={arguments!r} hold no tensor; pass the model's inputs")
    field_types = tuple(leaf.type if is_geometric(leaf) else None for leaf in found)
    examples = Examples(pytree.tree_map(_detached, arguments, is_leaf=is_geometric), field_types)

    in_type = getattr(model, "in_type", None)
    if is_field_type(in_type) and len(arguments) == 1 and isinstance(arguments[0], torch.Tensor):
        caller = Caller(model, in_type)
        try:
            examples.outputs(caller)
        except Exception as error:
            if arguments[0].shape[1:2] == (in_type.size,):
                raise
            raise ValueError(
                f"examples[0] has the shape {tuple(arguments[0].shape)}; use one with the "
                f"{in_type.size} channels of the model's in_type"
            ) from error
        return Examples(examples.arguments, caller.wrapping)
    return examples


def _detached(leaf: object) -> object:
    tensor = tensor_of(leaf)
    return leaf if tensor is None else tensor.detach().clone(memory_format=torch.contiguous_format)


def plain_outputs(nested: object) -> object:
    """In tensors and Python's own containers, which any process can build."""
    if is_geometric(nested):
        return nested.tensor
    if isinstance(nested, Mapping):
        return {key: plain_outputs(value) for key, value in nested.items()}
    if dataclasses.is_dataclass(nested):
        return {f.name: plain_outputs(getattr(nested, f.name)) for f in dataclasses.fields(nested)}
    if isinstance(nested, list | tuple):
        return (list if isinstance(nested, list) else tuple)(map(plain_outputs, nested))
    if isinstance(nested, torch.Tensor | torch.SymInt | torch.SymFloat | Number | str | None):
        return nested
    raise TypeError(
        f"model returns a {type(nested).__name__}; wrap it to return tensors, alone or in tuples, "
        "lists, dicts or dataclasses"
    )
