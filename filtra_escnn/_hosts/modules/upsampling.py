"""Bilinear upsampling on the CPU, with torch's values.

torch hands small images to its kernel for channels-last, and on the way it transposes the output
before anything is in it. Given channels-last, the same kernel makes the same bits without that.
"""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..._native import resample
from ..host import Host
from ..protocols import GeometricTensor
from .protocols import Upsampling

LONGEST_SIDES = 128  # Of the output, added up. Beyond it, torch has another kernel for NCHW.


def upsample(host: Host, stock: Callable) -> Callable:
    geometric_tensor = host.nn.GeometricTensor

    @functools.wraps(stock)
    def forward(module: Upsampling, input: GeometricTensor) -> GeometricTensor:
        is_bilinear = isinstance(input, geometric_tensor) and module._mode == "bilinear"
        if not (is_bilinear and resample.suits(input.tensor)):
            return stock(module, input)
        factors = _both(module._scale_factor)

        def interpolate(x: Tensor) -> Tensor:
            sides = module._size or [
                side * (by or 1) for side, by in zip(x.shape[2:], factors, strict=True)
            ]
            if sum(sides) > LONGEST_SIDES or x.shape[1] == 1:
                return stock(module, geometric_tensor(x, input.type)).tensor
            x = x.contiguous(memory_format=torch.channels_last)
            return resample.to_nchw(stock(module, geometric_tensor(x, input.type)).tensor)

        y = resample.upsampled(input.tensor, interpolate, bool(module._align_corners), factors)
        return geometric_tensor(y, module.out_type)

    return forward


def _both(factor: float | Sequence[float] | None) -> Sequence[float | None]:
    return factor if isinstance(factor, Sequence) else (factor, factor)
