"""Pooling over the image, and over each field."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import _torch
from ..._native.max_pool import PoolWindow, max_pool2d
from ..._native.resample import avg_pool2d
from .channels import Channels, Group, by_size, sizes_of
from .protocols import (
    AdaptiveMaxPool,
    AveragePool,
    BlurredMaxPool,
    Grouped,
    MaxPool,
    NormMaxPool,
    Pair,
    Window,
)


def max_pool(module: MaxPool, x: Tensor) -> Tensor:
    return _window_maxima(module, x, module.stride)


def average_pool(module: AveragePool, x: Tensor) -> Tensor:
    return avg_pool2d(x, module.kernel_size, module.stride, module.padding, module.ceil_mode)


def blurred_max_pool(module: BlurredMaxPool, x: Tensor) -> Tensor:
    y = _window_maxima(module, x, (1, 1))
    return F.conv2d(y, module.filter, None, module.stride, module._pad, groups=module.in_type.size)


def adaptive_max_pool(module: AdaptiveMaxPool, x: Tensor) -> Tensor:
    (rows, columns), (height, width) = module.output_size, x.shape[-2:]
    is_fast = _torch.is_eager() and x.is_cpu and x.ndim == 4 and x.numel() and x.is_contiguous()
    if not (is_fast and rows and columns) or height % rows or width % columns:
        return F.adaptive_max_pool2d(x, module.output_size)
    size = height // rows, width // columns
    return max_pool2d(x, PoolWindow(size, size, 0, 1, False))


def _window_maxima(pool: Window, x: Tensor, stride: Pair) -> Tensor:
    return max_pool2d(
        x, PoolWindow(pool.kernel_size, stride, pool.padding, pool.dilation, pool.ceil_mode)
    )


def norm_max_pool(module: NormMaxPool, x: Tensor) -> Tensor:
    channels = by_size(module, "indices_{}")
    geometry = module.kernel_size, module.stride, module.padding, module.dilation, module.ceil_mode
    parts = []
    for fields in channels.split(x):
        norms = fields.detach().square().sum(2).sqrt()
        where = F.max_pool2d(norms, *geometry, return_indices=True)[1]
        index = where.flatten(2).unsqueeze(2).expand(-1, -1, fields.shape[2], -1)
        parts.append(fields.flatten(3).gather(3, index).unflatten(3, where.shape[2:]))
    return channels.join(parts).contiguous()


def group_pool(module: Grouped, x: Tensor) -> Tensor:
    channels = by_size(module, "in_indices_{}")
    return _scalars(channels, [_largest(module, fields) for fields in channels.split(x)])


def norm_pool(module: Grouped, x: Tensor) -> Tensor:
    """Each field's norm; for an induced field, the largest of its subfields'."""
    channels = by_size(module, "in_indices_{}")
    parts = []
    for group, fields in zip(channels.groups, channels.split(x), strict=True):
        norms = torch.linalg.vector_norm(fields.unflatten(2, (-1, sizes_of(group.key)[1])), dim=3)
        parts.append(norms if norms.shape[2] == 1 else _largest(module, norms))
    return _scalars(channels, parts)


def _largest(module: Grouped, fields: Tensor) -> Tensor:
    """`amax` is much the faster, but shares a derivative between ties, which the hosts do not."""
    for_inference = _torch.is_exporting() and not module.training
    may_differentiate = (
        fields.requires_grad or torch.jit.is_tracing() or _torch.transforms_are_active()
    )
    if for_inference or not may_differentiate:
        return fields.amax(2, keepdim=True)
    return fields.max(2, keepdim=True).values


def _scalars(channels: Channels, parts: list[Tensor]) -> Tensor:
    groups = [Group(group.key, group.fields, 1) for group in channels.groups]
    y = Channels(channels.module, groups, "out_indices_{}").join(parts).contiguous()
    # `amax` and the norm keep their result for the gradient, and an in-place ReLU may follow.
    return (
        y.clone()
        if y.requires_grad
        and len(parts) == 1
        and not (_torch.is_exporting() or torch.jit.is_tracing())
        else y
    )
