"""Batch normalisation of a few large fields on a GPU.

torch gives each field to one multiprocessor, so that 8 fields leave most of a card idle. Here each
field is cut into pieces, which the kernels of `SyncBatchNorm` take for channels.
"""

import functools
import math

import torch
from torch import Tensor

from ..._native.batch_norm import Vectors
from ..._torch import is_eager, is_ordinary, untracked_view

# For each field, by whether a CUDA graph is being captured. With fewer, torch's two kernels have
# finished before these two dozen are launched.
FEWEST_VALUES = {False: 2**19, True: 2**16}
ENOUGH_PIECES, SHORTEST_PIECE = 2048, 2048


def covers(fields: Tensor, vectors: Vectors) -> bool:
    """For contiguous [batch, fields, ...]."""
    if not (fields.is_cuda and is_eager() and is_ordinary(fields)):
        return False
    batch, count = fields.shape[:2]
    fewest = FEWEST_VALUES[torch.cuda.is_current_stream_capturing()]
    if not fewest <= fields.numel() // count < 2**31 or batch * _cuts(fields.shape) < 4:
        return False
    is_idle = 2 * count <= torch.cuda.get_device_properties(fields.device).multi_processor_count
    return is_idle and all(v is None or (is_ordinary(v) and v.shape == (count,)) for v in vectors)


def normalise(
    fields: Tensor, vectors: Vectors, momentum: float, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and each field's mean and inverse deviation. It moves the running statistics."""
    weight, bias, running_mean, running_variance = vectors
    # The pieces are contiguous, so this is the reduction that torch's own batch norm runs.
    of_pieces = torch.batch_norm_update_stats(_pieces(fields), None, None, 0.0)
    means, variances = (values.view(*fields.shape[:2], -1) for values in of_pieces)
    between, mean = torch.var_mean(means, (0, 2), correction=0)
    variance = variances.mean((0, 2)) + between
    if running_mean is not None and running_variance is not None:
        count = fields.numel() // fields.shape[1]
        unbiased = variance * (count / (count - 1))
        # Unseen by autograd, as torch moves them: an earlier call may have saved them.
        running_mean.data.lerp_(mean.to(running_mean.dtype), momentum)
        running_variance.data.lerp_(unbiased.to(running_variance.dtype), momentum)
    inverse = (variance + eps).rsqrt()
    weight = torch.ones_like(mean) if weight is None else weight
    bias = torch.zeros_like(mean) if bias is None else bias
    columns = _for_each_piece(torch.stack([weight, bias, mean, inverse]), fields)
    weights, biases, means, inverses = columns
    y = torch.batch_norm_elemt(_pieces(fields), weights, biases, means, inverses, eps)
    return untracked_view(y, fields.shape), mean, inverse


def gradients(
    gradient: Tensor, fields: Tensor, weight: Tensor | None, mean: Tensor, inverse: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Of the fields, the weight and the bias. These kernels have no derivatives of their own."""
    weight = torch.ones_like(mean) if weight is None else weight
    means, inverses, weights = _for_each_piece(torch.stack([mean, inverse, weight]), fields)
    operands = _pieces(gradient).contiguous(), _pieces(fields), means, inverses, weights
    of_pieces = torch.batch_norm_backward_reduce(*operands, True, False, False)[:2]
    sums = torch.stack(of_pieces).view(2, *fields.shape[:2], -1).sum((1, 3))
    count = fields.new_full((1,), fields.numel() // fields.shape[1], dtype=torch.int32)
    totals, products = _for_each_piece(sums, fields)
    of_fields = torch.batch_norm_backward_elemt(*operands, totals, products, count)
    return of_fields.view_as(fields), sums[1] * inverse, sums[0]


@functools.lru_cache
def _cuts(shape: torch.Size) -> int:
    """The pieces of one field of one image."""
    planes, length = math.prod(shape[:2]), math.prod(shape[2:])
    wanted = min(ENOUGH_PIECES // planes, length // SHORTEST_PIECE)
    return next(cuts for cuts in range(max(1, wanted), 0, -1) if length % cuts == 0)


def _pieces(fields: Tensor) -> Tensor:
    return fields.reshape(1, math.prod(fields.shape[:2]) * _cuts(fields.shape), -1)


def _for_each_piece(columns: Tensor, fields: Tensor) -> tuple[Tensor, ...]:
    """From [columns, fields] to each column's [pieces]."""
    repeated = columns[:, None, :, None].expand(-1, len(fields), -1, _cuts(fields.shape))
    return repeated.flatten(1).contiguous().unbind()
