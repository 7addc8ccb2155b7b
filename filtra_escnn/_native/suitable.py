"""Which tensors the library can take, and which are worth taking away from torch."""

import torch
from torch import Tensor

from .._torch import is_eager, is_ordinary
from . import native

FEWEST_VALUES = 32768  # Below this many, the call costs more than it saves.
MOST_PIXELS = 2**30  # The max-pool finds its indices in 32 bits.


def is_readable(x: Tensor) -> bool:
    """Whether the library may take it from torch."""
    return native.INSTRUCTION_SET is not None and is_eager() and holds_floats(x)


def holds_floats(x: Tensor) -> bool:
    # Sharded training frees a parameter's storage and leaves its shape as it was.
    is_float = x.is_cpu and x.dtype == torch.float32
    return is_float and is_ordinary(x) and x.untyped_storage().nbytes() > 0


def is_large_nchw(x: Tensor) -> bool:
    """Of images or volumes."""
    if x.ndim not in (4, 5) or x.numel() < FEWEST_VALUES or x.shape[2:].numel() > MOST_PIXELS:
        return False
    return x.is_contiguous() and x.stride(-1) == 1 < x.stride(1)
