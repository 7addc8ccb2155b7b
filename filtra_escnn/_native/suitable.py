"""Which tensors the kernels can take, and which are worth taking away from torch."""

import functools
from collections.abc import Callable, Hashable
from typing import TypeVar

import torch
from torch import Tensor

from .._jit import runtime
from .._torch import is_eager, is_ordinary

FEWEST_VALUES = 32768  # Below this many, the call costs more than it saves.
MOST_PIXELS = 2**30  # The max-pool finds its indices in 32 bits.
Prepared = TypeVar("Prepared")


def can_take(x: Tensor, is_worth_it: Callable[[Tensor], bool]) -> bool:
    """LLVM is asked last, so that it is loaded only for a kernel that will run."""
    return is_eager() and holds_floats(x) and is_worth_it(x) and not runtime.why_unavailable()


def prepared(prepare: Callable[..., Prepared]) -> Callable[..., Prepared]:
    """Cache what depends only on the arguments, the target and torch's number of threads."""
    cached = functools.lru_cache(256)(lambda target, threads, *arguments: prepare(*arguments))

    def look_up(*arguments: Hashable) -> Prepared:
        keys = [tuple(each) if isinstance(each, list) else each for each in arguments]
        return cached(runtime.TARGET, torch.get_num_threads(), *keys)

    return look_up


def no_images(shape: torch.Size) -> Tensor:
    """On an empty batch, torch only checks the arguments and works out the shape."""
    return torch.empty(0, *shape[1:], dtype=torch.float32, device="cpu")


def holds_floats(x: Tensor) -> bool:
    # Sharded training frees a parameter's storage and leaves its shape as it was.
    is_float = x.is_cpu and x.dtype == torch.float32
    return is_float and is_ordinary(x) and x.untyped_storage().nbytes() > 0


def is_large_nchw(x: Tensor) -> bool:
    """Of images or volumes."""
    if x.ndim not in (4, 5) or x.numel() < FEWEST_VALUES or x.shape[2:].numel() > MOST_PIXELS:
        return False
    return x.is_contiguous() and x.stride(-1) == 1 < x.stride(1)
