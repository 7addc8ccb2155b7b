"""Repairs to e2cnn, where it cannot build its own harmonic basis. No value changes."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike
from torch.overrides import TorchFunctionMode

from .host import Host


def solution_hash(host: Host, stock: Callable) -> Callable:
    def __hash__(solution: object) -> int:
        parts = vars(solution)
        arrays = (np.asarray(parts[name]).tobytes() for name in ("mu", "gamma"))
        return hash((parts["in_irrep"], parts["out_irrep"], *arrays))

    return __hash__


class _BooleanMasks(TorchFunctionMode):
    def __torch_function__(
        self,
        function: Callable,
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        if function is torch.Tensor.__setitem__:
            tensor, index, value = args
            if isinstance(index, torch.Tensor) and index.dtype == torch.uint8:
                args = tensor, index.bool(), value
        return function(*args, **kwargs or {})


def with_boolean_masks(host: Host, stock: Callable) -> Callable:
    @functools.wraps(stock)
    def __init__(*args: object, **keywords: object) -> None:
        with _BooleanMasks():
            stock(*args, **keywords)

    return __init__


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
