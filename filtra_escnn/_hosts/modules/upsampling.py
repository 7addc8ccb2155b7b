"""Bilinear upsampling on a GPU, where torch takes the planes of NCHW one after another."""

import functools
import math
from collections.abc import Callable

import numpy as np
import torch

from ... import _torch
from ..host import Host
from ..protocols import GeometricTensor
from .protocols import Upsampling

# Within these, two copies and torch's kernel for channels_last take less time.
FEWEST_PLANES, FEWEST_CHANNELS, MOST_PIXELS = 512, 16, 128 * 128


def upsample(host: Host, stock: Callable) -> Callable:
    geometric_tensor = host.nn.GeometricTensor

    @functools.wraps(stock)
    def forward(module: Upsampling, input: GeometricTensor) -> GeometricTensor:
        if not (isinstance(input, geometric_tensor) and _has_many_small_planes(module, input)):
            return stock(module, input)
        x = input.tensor.contiguous(memory_format=torch.channels_last)
        output = stock(module, geometric_tensor(x, input.type))
        return geometric_tensor(output.tensor.contiguous(), output.type)

    return forward


def _has_many_small_planes(module: Upsampling, input: GeometricTensor) -> bool:
    x = input.tensor
    if not (x.is_cuda and _torch.is_eager() and module._mode == "bilinear" and x.ndim == 4):
        return False
    if x.shape[1] < FEWEST_CHANNELS or x.shape[0] * x.shape[1] < FEWEST_PLANES:
        return False
    is_nchw = x.is_contiguous() and not x.is_contiguous(memory_format=torch.channels_last)
    pixels = math.prod(module._size or np.multiply(x.shape[2:], module._scale_factor or 1).tolist())
    fits = max(pixels * x.shape[0] * x.shape[1], x.numel()) < 2**31 - 1  # That kernel's limit.
    return is_nchw and fits and pixels <= MOST_PIXELS
