"""The arguments of one call of a model, and its outputs, as plain tensors."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Number
from typing import Literal

import torch
from torch import Tensor

from ..._hosts.geometric import is_field_type, is_geometric, tensor_of
from ..._torch import pytree
from ..calling import Caller, Wrapping, wrap
from ..watching import Leaf, Nested, leaves

Extent = Literal["batch", "image"]
EXTENTS: tuple[Extent, ...] = "batch", "image"


@dataclass(frozen=True)
class Sample:
    arguments: tuple[Nested, ...]  # With plain tensors, as the exported module takes them.
    wrapping: Wrapping = ()  # What the model needs each tensor wrapped in, if anything.

    @property
    def tensors(self) -> list[Tensor]:
        return [x for x in pytree.tree_leaves(self.arguments) if isinstance(x, Tensor)]

    @property
    def batch(self) -> int:
        """The length of the first tensor. Those of the same length are taken to share its batch."""
        return next((len(x) for x in self.tensors if x.dim()), 0)

    def axes(self, x: Tensor, extent: Extent) -> range:
        if extent == "image":
            return range(2, x.dim())
        return range(x.dim() > 0 and len(x) == self.batch)

    def resized(self, extent: Extent, size: int) -> "Sample":
        """With the first item of the batch, or the first pixel, this many times."""

        def repeated(x: Tensor) -> Tensor:
            for axis in self.axes(x, extent):
                x = torch.cat([x.narrow(axis, 0, 1)] * size, axis)
            return x

        return replace(self, arguments=pytree.tree_map_only(Tensor, repeated, self.arguments))

    def call(self, model: Callable, tensors: Sequence[Tensor]) -> Nested:
        """The model's outputs, with these in the places of the arguments' tensors."""
        given = iter(wrap(tensors, self.wrapping) if self.wrapping else tensors)
        return _plain(model(*pytree.tree_map_only(Tensor, lambda _: next(given), self.arguments)))

    def outputs(self, model: Callable) -> Nested:
        """The arguments and the random generators stay as they were."""
        with torch.random.fork_rng({x.device for x in self.tensors if x.is_cuda}):
            return self.call(model, [x.clone() for x in self.tensors])


def sample_of(model: torch.nn.Module, examples: tuple[Nested, ...]) -> Sample:
    """A model that declares its `in_type` may be given a plain tensor, whichever it takes."""
    for path, leaf in leaves(examples).items():
        if tensor_of(leaf) is None and not isinstance(leaf, Number | str | None):
            raise TypeError(
                f"examples{path} is a {type(leaf).__name__}; use tensors, GeometricTensors, "
                "numbers or strings, or tuples, lists or dicts of them"
            )
        if is_geometric(leaf) and vars(leaf).get("coords") is not None:
            raise TypeError(f"examples{path} has coords; pass those as a plain tensor of their own")
    found = [leaf for leaf in leaves(examples).values() if tensor_of(leaf) is not None]
    if not found:
        raise TypeError(f"examples={examples!r} hold no tensor; pass the model's inputs")
    wrapping = tuple(leaf.type if is_geometric(leaf) else None for leaf in found)
    sample = Sample(pytree.tree_map(_detached, examples, is_leaf=is_geometric), wrapping)

    in_type = getattr(model, "in_type", None)
    if not (is_field_type(in_type) and len(examples) == 1 and isinstance(examples[0], Tensor)):
        return sample
    caller = Caller(model, in_type)
    try:
        sample.outputs(caller)
    except Exception as error:
        if examples[0].shape[1:2] == (in_type.size,):
            raise
        raise ValueError(
            f"examples[0] has the shape {tuple(examples[0].shape)}; use one with the "
            f"{in_type.size} channels of the model's in_type"
        ) from error
    return replace(sample, wrapping=caller.wrapping)


def _detached(leaf: Leaf) -> Leaf:
    tensor = tensor_of(leaf)
    return leaf if tensor is None else tensor.detach().clone(memory_format=torch.contiguous_format)


def _plain(output: Nested) -> Nested:
    """In tensors and Python's own containers, which any process can build."""
    if is_geometric(output):
        return output.tensor
    if dataclasses.is_dataclass(output):
        output = {field.name: getattr(output, field.name) for field in dataclasses.fields(output)}
    if isinstance(output, Mapping):
        return {key: _plain(value) for key, value in output.items()}
    if isinstance(output, list | tuple):
        return (list if isinstance(output, list) else tuple)(map(_plain, output))
    if isinstance(output, Tensor | torch.SymInt | torch.SymFloat | Number | str | None):
        return output
    raise TypeError(
        f"model returns a {type(output).__name__}; wrap it to return tensors, alone or in tuples, "
        "lists, dicts or dataclasses"
    )
