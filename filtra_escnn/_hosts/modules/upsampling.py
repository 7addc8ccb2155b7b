"""Bilinear upsampling of small images on the CPU.

torch hands those to its kernel for channels-last, and on the way it transposes the output before
anything is in it. Given channels-last, the same kernel makes the same bits without that.
"""

import functools
from collections.abc import Callable

import numpy as np
import torch

from ... import _torch
from ..host import Host
from ..protocols import GeometricTensor
from .protocols import Upsampling

LONGEST_SIDES = 128  # Of the output, added up. Beyond it, torch has another kernel for NCHW.
FEWEST_VALUES = 8192  # Below this many, the calls cost more than they save.


def upsample(host: Host, stock: Callable) -> Callable:
    geometric_tensor = host.nn.GeometricTensor

    @functools.wraps(stock)
    def forward(module: Upsampling, input: GeometricTensor) -> GeometricTensor:
        if not (isinstance(input, geometric_tensor) and _goes_through_channels_last(module, input)):
            return stock(module, input)
        x = input.tensor.contiguous(memory_format=torch.channels_last)
        output = stock(module, geometric_tensor(x, input.type))
        return geometric_tensor(output.tensor.contiguous(), output.type)

    return forward


def _goes_through_channels_last(module: Upsampling, input: GeometricTensor) -> bool:
    x = input.tensor
    if not (_torch.is_eager() and x.is_cpu and module._mode == "bilinear" and x.ndim == 4):
        return False
    if x.dtype != torch.float32 or x.numel() < FEWEST_VALUES or not x.is_contiguous():
        return False
    if x.is_contiguous(memory_format=torch.channels_last):
        return False
    sides = module._size or np.multiply(x.shape[2:], module._scale_factor or 1).tolist()
    return sum(sides) <= LONGEST_SIDES
