"""Repairs where a host cannot build, run or load its own harmonic basis. No value changes."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike
from torch.overrides import TorchFunctionMode

from .host import Host, replacing


@replacing
def solution_hash(host: Host, stock: Callable, solution: object) -> int:
    parts = vars(solution)
    arrays = (np.asarray(parts[name]).tobytes() for name in ("mu", "gamma"))
    return hash((parts["in_irrep"], parts["out_irrep"], *arrays))


class _Replacing(TorchFunctionMode):
    """A block in which one of torch's functions gives way to another."""

    def __init__(self, old: Callable, new: Callable) -> None:
        self.old, self.new = old, new

    def __torch_function__(
        self,
        function: Callable,
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        return (self.new if function is self.old else function)(*args, **kwargs or {})


def zeros_of(dtype: torch.dtype) -> AbstractContextManager[object]:
    """Between mixed fields, e2cnn writes its filter into zeros of the default dtype."""
    if dtype == torch.get_default_dtype():
        return nullcontext()
    return _Replacing(torch.zeros, functools.partial(torch.zeros, dtype=dtype))


def _set_item(tensor: torch.Tensor, index: torch.Tensor | slice, value: torch.Tensor) -> None:
    is_bytes = isinstance(index, torch.Tensor) and index.dtype == torch.uint8
    tensor[index != 0 if is_bytes else index] = value


@replacing
def with_boolean_masks(host: Host, stock: Callable, *args: object, **keywords: object) -> None:
    with _Replacing(torch.Tensor.__setitem__, _set_item):
        stock(*args, **keywords)


@replacing
def with_writable_indices(
    host: Host, stock: Callable, expansion: torch.nn.Module, *args: object, **keywords: object
) -> None:
    """Between interleaved fields, an index may be one number broadcast, which cannot be loaded."""
    for name, indices in list(expansion.named_buffers(recurse=False)):
        expansion.register_buffer(name, indices.contiguous())
    stock(expansion, *args, **keywords)


class Numpy1:
    """numpy, in which `copy=False` still means "only if need be"."""

    def __init__(self, host: Host, stock: object) -> None:
        pass

    def __getattr__(self, name: str) -> object:
        return getattr(np, name)

    @staticmethod
    def array(
        values: ArrayLike, *args: DTypeLike, copy: bool = True, **keywords: DTypeLike
    ) -> object:
        convert: Callable = np.array if copy else np.asarray
        return convert(values, *args, **keywords)
