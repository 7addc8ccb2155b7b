"""The arguments of one call of a model, and its outputs, as plain tensors."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Number
from typing import Literal

import torch
from torch import Tensor

from ..._hosts.geometric import is_field_type, is_geometric, tensor_of
from ..._torch import pytree
from ..calling import Caller, Examples, unwrapped
from ..watching import Nested, leaves

Extent = Literal["batch", "image"]
EXTENTS: tuple[Extent, ...] = "batch", "image"


class Sample(Examples):
    """Its `arguments` are as the exported module takes them."""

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
        return _plain(self.passed_to(model, *tensors))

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
    sample = Sample(*unwrapped(examples, lambda x: x.clone(memory_format=torch.contiguous_format)))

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
