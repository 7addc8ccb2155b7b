"""Calling a model that may take `GeometricTensor`s or plain tensors."""

import itertools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch

from .._hosts.geometric import geometric, is_field_type
from .._hosts.host import host_of
from .._hosts.protocols import FieldType
from .watching import Leaf, Model, Nested, watching

Wrapping = tuple[FieldType | None, ...]  # The type that each input is given; None leaves it plain.


def wrap(tensors: Sequence[torch.Tensor], wrapping: Wrapping) -> list[Leaf]:
    pairs = zip(tensors, wrapping, strict=True)
    return [x if field_type is None else geometric(x, field_type) for x, field_type in pairs]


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
        return self.module(*wrap(tensors, wrapping))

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
