"""Batch normalisation in training, by the compiled library. torch's sums are not vectorised."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor, nn

from .._torch import is_called_plainly
from . import native
from .suitable import is_large_nchw, is_readable

SHORTEST_FIELD = 32  # Of one image. Below it, no vector is filled.


def covers(norm: nn.BatchNorm3d, x: Tensor, fields: int) -> bool:
    """Whether `normalise` can stand for the norm, on x seen as [batch, fields, size, ...]."""
    if not (is_readable(x) and is_large_nchw(x) and is_called_plainly(norm)):
        return False
    if not (norm.training and norm.momentum is not None and norm.eps > 0):
        return False
    if norm.num_features != fields or x.numel() < SHORTEST_FIELD * x.shape[0] * fields:
        return False
    running = norm.running_mean, norm.running_var
    if norm.track_running_stats and any(tensor is None for tensor in running):
        return False
    return all(_is_vector(tensor, fields) for tensor in (norm.weight, norm.bias, *running))


def _is_vector(tensor: Tensor | None, length: int) -> bool:
    if tensor is None:
        return True
    return is_readable(tensor) and tensor.shape == (length,) and tensor.stride(0) == 1


def normalise(norm: nn.BatchNorm3d, x: Tensor) -> Tensor:
    if norm.track_running_stats and norm.num_batches_tracked is not None:
        norm.num_batches_tracked.add_(1)
    return _Normalise.apply(x, norm.weight, norm.bias, norm)


class _Context(Protocol):
    save_for_backward: Callable[..., None]
    saved_tensors: tuple[Tensor, Tensor | None, Tensor, Tensor]
    needs_input_grad: tuple[bool, ...]
    eps: float


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context, x: Tensor, weight: Tensor | None, bias: Tensor | None, norm: nn.BatchNorm3d
    ) -> Tensor:
        batch, fields = x.shape[0], norm.num_features
        y, mean, inverse = x.new_empty(x.shape), x.new_empty(fields), x.new_empty(fields)
        running = (
            (norm.running_mean, norm.running_var) if norm.track_running_stats else (None, None)
        )
        tensors = x, y, mean, inverse, weight, bias, *running
        sizes = batch, fields, x.numel() // (batch * fields), torch.get_num_threads()
        pointers = (None if tensor is None else tensor.data_ptr() for tensor in tensors)
        native.run("batch_norm", native.Normalising(*pointers, *sizes, norm.momentum, norm.eps))
        ctx.save_for_backward(x, weight, mean, inverse)
        ctx.eps = norm.eps
        return y

    @staticmethod
    def backward(ctx: _Context, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, inverse = ctx.saved_tensors
        shape = x.shape[0], mean.shape[0], -1
        operands = gradient.reshape(shape), x.view(shape), weight, None, None, mean, inverse
        of_x, *others = torch.ops.aten.native_batch_norm_backward.default(
            *operands, True, ctx.eps, ctx.needs_input_grad[:3]
        )
        return None if of_x is None else of_x.reshape(x.shape), *others, None
