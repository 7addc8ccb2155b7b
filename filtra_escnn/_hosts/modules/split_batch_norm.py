"""Batch normalisation of a few large fields on a GPU.

torch gives each field to one multiprocessor, so that 8 fields leave most of a card idle. Here each
field is cut into pieces, which the kernels of `SyncBatchNorm` take for channels.
"""

import functools
import math
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import _torch
from ..._fourier.cuda.tiles import multiprocessors

# For each field, by whether a CUDA graph is being captured. With fewer, torch's two kernels have
# finished before these two dozen are launched.
FEWEST_VALUES = {False: 2**19, True: 2**16}
ENOUGH_PIECES, SHORTEST_PIECE = 2048, 2048


def is_worth_splitting(fields: Tensor) -> bool:
    """For contiguous [batch, fields, ...]."""
    if not (fields.is_cuda and _torch.is_eager() and _torch.is_ordinary(fields)):
        return False
    fewest = FEWEST_VALUES[torch.cuda.is_current_stream_capturing()]
    if not fewest <= fields.numel() // fields.shape[1] < 2**31:
        return False
    is_idle = 2 * fields.shape[1] <= multiprocessors(fields.device)
    return is_idle and len(fields) * _cuts(fields.shape) >= 4


def batch_norm(
    fields: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and each field's mean and biased variance."""
    of_pieces = torch.batch_norm_update_stats(_pieces(fields.detach(), fields), None, None, 0.0)
    means, variances = (values.view(*fields.shape[:2], -1) for values in of_pieces)
    between, mean = torch.var_mean(means, (0, 2), correction=0)
    variance = variances.mean((0, 2)) + between
    return _Normalise.apply(fields, weight, bias, mean, variance, eps), mean, variance


@functools.lru_cache
def _cuts(shape: torch.Size) -> int:
    """The pieces of one field of one image."""
    planes, length = math.prod(shape[:2]), math.prod(shape[2:])
    wanted = min(ENOUGH_PIECES // planes, length // SHORTEST_PIECE)
    return next(cuts for cuts in range(max(1, wanted), 0, -1) if length % cuts == 0)


def _pieces(values: Tensor, fields: Tensor) -> Tensor:
    return values.reshape(1, math.prod(fields.shape[:2]) * _cuts(fields.shape), -1)


def _for_each_piece(columns: Tensor, fields: Tensor) -> Tensor:
    """From [columns, fields] to [columns, pieces]."""
    return columns[:, None, :, None].expand(-1, len(fields), -1, _cuts(fields.shape)).flatten(1)


class _Saved(Protocol):
    saved_tensors: tuple[Tensor, ...]
    needs_input_grad: tuple[bool, ...]
    eps: float

    def save_for_backward(self, *tensors: Tensor | None) -> None: ...


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Saved,
        fields: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        mean: Tensor,
        variance: Tensor,
        eps: float,
    ) -> Tensor:
        inverse = (variance + eps).rsqrt()
        affine = [
            torch.ones_like(mean) if weight is None else weight,
            torch.zeros_like(mean) if bias is None else bias,
        ]
        columns = _for_each_piece(torch.stack([*affine, mean, inverse]), fields)
        ctx.save_for_backward(fields, weight, bias, inverse, columns)
        ctx.eps = eps
        weights, biases, means, inverses = columns.unbind()
        y = torch.batch_norm_elemt(_pieces(fields, fields), weights, biases, means, inverses, eps)
        return _torch.untracked_view(y, fields.shape)

    @staticmethod
    def backward(ctx: _Saved, gradient: Tensor) -> tuple[Tensor | None, ...]:
        fields, weight, bias, inverse, columns = ctx.saved_tensors
        needs = ctx.needs_input_grad
        if not (_torch.is_plain_inference() and _torch.is_ordinary(gradient)):
            return _differentiable_gradients(ctx, gradient, fields, weight, bias)
        weights, _, means, inverses = columns.unbind()
        seeds = _pieces(gradient, fields).contiguous()
        operands = seeds, _pieces(fields, fields), means, inverses, weights
        of_pieces = torch.batch_norm_backward_reduce(*operands, True, False, False)[:2]
        sums = torch.stack(of_pieces).view(2, *fields.shape[:2], -1).sum((1, 3))
        of_fields = None
        if needs[0]:
            count = fields.new_full((1,), fields.numel() // fields.shape[1], dtype=torch.int32)
            totals, products = _for_each_piece(sums, fields).unbind()
            of_fields = torch.batch_norm_backward_elemt(*operands, totals, products, count)
            of_fields = of_fields.view_as(fields)
        of_weight = sums[1] * inverse if needs[1] else None
        return of_fields, of_weight, sums[0] if needs[2] else None, None, None, None


def _differentiable_gradients(
    ctx: _Saved, gradient: Tensor, *saved: Tensor
) -> tuple[Tensor | None, ...]:
    """By torch's own batch norm: the pieces' kernels have no derivatives or batching rules."""
    with torch.enable_grad():
        # Views, or the gradient of a norm that is used twice would include its earlier use.
        inputs = [t if t is None else t.view_as(t) for t in saved]
        y = F.batch_norm(inputs[0], None, None, inputs[1], inputs[2], True, eps=ctx.eps)
    needed = [tensor for tensor, needs in zip(inputs, ctx.needs_input_grad, strict=False) if needs]
    found = iter(torch.autograd.grad(y, needed, gradient, create_graph=torch.is_grad_enabled()))
    return tuple(next(found) if needs else None for needs in ctx.needs_input_grad)
