"""Calling a model that may take `GeometricTensor`s or plain tensors."""

import itertools
import reprlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from .._hosts.geometric import geometric, is_field_type, is_geometric, tensor_of
from .._hosts.host import host_of
from .._hosts.protocols import FieldType
from .._torch import pytree
from .watching import Arguments, Leaf, Model, Nested, leaves, tensors_in, watching

Wrapping = tuple[FieldType | None, ...]  # The type that each input is given; None leaves it plain.


def wrapped(x: torch.Tensor, field_type: FieldType | None) -> Leaf:
    return x if field_type is None else geometric(x, field_type)


@dataclass(frozen=True)
class Examples:
    """The arguments of one call of a model: any number of tensors, however nested."""

    arguments: Arguments  # With plain tensors only.
    wrapping: Wrapping = ()  # What the model needs each tensor wrapped in, if anything.

    @property
    def tensors(self) -> list[torch.Tensor]:
        return tensors_in(self.arguments)

    @property
    def shapes(self) -> list[list[int]]:
        return [list(x.shape) for x in self.tensors]

    @property
    def device(self) -> torch.device:
        return self.tensors[0].device

    def passed_to(self, model: Model, *tensors: torch.Tensor) -> Nested:
        """The model's output, with these in the places of the arguments' tensors."""
        given = map(wrapped, tensors, self.wrapping or itertools.repeat(None))
        return model(*pytree.tree_map_only(torch.Tensor, lambda _: next(given), self.arguments))

    def __deepcopy__(self, memo: dict) -> "Examples":
        return self  # Every copy of a model is called on the same ones.


def unwrapped(
    examples: Arguments, convert: Callable[[torch.Tensor], torch.Tensor]
) -> tuple[Arguments, Wrapping]:
    """The fields of `Examples`, with each tensor detached and converted."""
    found = {path: x for path, x in leaves(examples).items() if tensor_of(x) is not None}
    if not found:
        raise TypeError(
            f"examples={reprlib.repr(examples)} hold no tensor; pass the model's inputs"
        )
    for path, leaf in found.items():
        if is_geometric(leaf) and vars(leaf).get("coords") is not None:
            raise TypeError(f"examples{path} has coords; pass those as a plain tensor of their own")

    def plain(leaf: Leaf) -> Leaf:
        return leaf if (x := tensor_of(leaf)) is None else convert(x.detach())

    wrapping = tuple(leaf.type if is_geometric(leaf) else None for leaf in found.values())
    return pytree.tree_map(plain, examples, is_leaf=is_geometric), wrapping


@contextmanager
def at_any_size() -> Iterator[None]:
    """For calls on sizes that the user did not choose, which a layer has no reason to warn of."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is off centre")
        yield


def declared_types(parts: Iterable[torch.nn.Module], *attributes: str) -> list[FieldType]:
    """The distinct field types that modules hold under these names, such as "in_type"."""
    found = (getattr(part, attribute, None) for part in parts for attribute in attributes)
    return list(dict.fromkeys(filter(is_field_type, found)))


def typical_tensor(module: torch.nn.Module) -> torch.Tensor:
    """One with the dtype and the device that the module's inputs should have."""
    tensors = *module.parameters(), *module.buffers()
    return next((t for t in tensors if t.is_floating_point()), torch.empty(0))


class Caller:
    """Models take either kind, whatever their base class, so the first call tries both."""

    def __init__(self, module: Model, *in_types: FieldType | None) -> None:
        self.module = module
        order = 1 if host_of(module) else -1
        kinds = [(in_type, None)[::order] for in_type in in_types]
        self._wrappings: list[Wrapping] = list(dict.fromkeys(itertools.product(*kinds)))

    @property
    def wrapping(self) -> Wrapping:
        """The one that works, once a call has."""
        return self._wrappings[0]

    def __call__(self, *tensors: torch.Tensor) -> Nested:
        failures: dict[Wrapping, Exception] = {}
        for wrapping in self._wrappings:
            try:
                output = self._call(wrapping, tensors)
            except Exception as failure:
                failures[wrapping] = failure
            else:
                self._wrappings = [wrapping]
                return output
        # The right kind of input gets furthest, and its error is the model's own.
        raise failures[max(failures, key=lambda wrapping: self._progress(wrapping, tensors))]

    def _call(self, wrapping: Wrapping, tensors: tuple[torch.Tensor, ...]) -> Nested:
        return self.module(*itertools.starmap(wrapped, zip(tensors, wrapping, strict=True)))

    def _progress(self, wrapping: Wrapping, tensors: tuple[torch.Tensor, ...]) -> list[int]:
        """The number of modules that finish, then the place reached in each open function."""
        finished: list[torch.nn.Module] = []
        places = []
        try:
            with watching(self.module, leaving=lambda module, output: finished.append(module)):
                self._call(wrapping, tensors)
        except Exception as failure:
            frame = failure.__traceback__
            while frame is not None:
                places.append(frame.tb_lasti)
                frame = frame.tb_next
        return [len(finished), *places]
