"""Which images are worth taking away from torch."""

import torch
from torch import Tensor

from .._fourier import native
from .._torch import is_eager, is_ordinary

FEWEST_VALUES = 32768  # Below this many, the call costs more than it saves.
MOST_PIXELS = 2**30  # The max-pool finds its indices in 32 bits.


def is_plain_and_large(x: Tensor) -> bool:
    """Whether it is contiguous NCHW with values in the CPU's memory, and nothing is watching."""
    if not (x.is_cpu and is_eager() and is_ordinary(x)):
        return False
    if x.ndim != 4 or x.numel() < FEWEST_VALUES or x.shape[2] * x.shape[3] > MOST_PIXELS:
        return False
    is_nchw = x.is_contiguous() and x.stride(3) == 1 < x.stride(1)
    return is_nchw and x.is_floating_point() and x.data_ptr() > 0


def suits_library(x: Tensor) -> bool:
    return native.INSTRUCTION_SET is not None and x.dtype == torch.float32 and is_plain_and_large(x)
