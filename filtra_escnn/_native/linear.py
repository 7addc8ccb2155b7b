"""Autograd for a linear map that is given as two functions."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

Map = Callable[[Tensor], Tensor]


def apply_linear(x: Tensor, function: Map, transpose: Map) -> Tensor:
    """`function` runs without autograd. `transpose` must bring its own, for second derivatives."""
    if x.requires_grad and torch.is_grad_enabled():
        return _Linear.apply(x, function, transpose)
    return function(x)


class _Context(Protocol):
    transpose: Map


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _Context, x: Tensor, function: Map, transpose: Map) -> Tensor:
        ctx.transpose = transpose
        return function(x)

    @staticmethod
    def backward(ctx: _Context, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transpose(gradient), None, None
