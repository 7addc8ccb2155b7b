"""Which tensors the library can take, and which are worth taking away from torch."""

import torch
from torch import Tensor

from .._torch import is_eager, is_ordinary
from . import native

FEWEST_VALUES = 32768  # Below this many, the call costs more than it saves.
MOST_PIXELS = 2**30  # The max-pool finds its indices in 32 bits.


def is_plain(x: Tensor) -> bool:
    """Whether its values are in the CPU's memory, and nothing is watching."""
    # Sharded training frees a parameter's storage and leaves its shape as it was.
    return x.is_cpu and is_eager() and is_ordinary(x) and x.untyped_storage().nbytes() > 0


def is_readable(x: Tensor) -> bool:
    return native.INSTRUCTION_SET is not None and x.dtype == torch.float32 and is_plain(x)


def is_large_nchw(x: Tensor) -> bool:
    if x.ndim != 4 or x.numel() < FEWEST_VALUES or x.shape[2] * x.shape[3] > MOST_PIXELS:
        return False
    return x.is_contiguous() and x.stride(3) == 1 < x.stride(1)
