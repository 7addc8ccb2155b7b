"""Pooling and upsampling of the image, and pooling over each field."""

import torch.nn.functional as F
from torch import Tensor

from ... import _torch
from ..._native import max_pool as native_pool
from ..._native import resample
from .channels import Channels, FieldSet, by_size, lengths, sizes_of
from .module_types import (
    AveragePool,
    BlurredMaxPool,
    Fieldwise,
    MaxPool,
    NormMaxPool,
    Sides,
    Upsampling,
    Window,
)


def max_pool(module: MaxPool, x: Tensor) -> Tensor:
    return _window_maxima(module, x, module.stride)


def average_pool(module: AveragePool, x: Tensor) -> Tensor:
    return resample.avg_pool(x, module.kernel_size, module.stride, module.padding, module.ceil_mode)


def blurred_max_pool(module: BlurredMaxPool, x: Tensor) -> Tensor:
    y = _window_maxima(module, x, (1,) * (x.ndim - 2))
    convolve = F.conv3d if x.ndim == 5 else F.conv2d
    return convolve(y, module.filter, None, module.stride, module._pad, groups=module.in_type.size)


def upsample(module: Upsampling, x: Tensor) -> Tensor:
    if module._mode == "nearest":
        return F.interpolate(x, module._size, module._scale_factor, module._mode)
    return resample.linear(x, module._size, module._scale_factor, bool(module._align_corners))


def _window_maxima(pool: Window, x: Tensor, stride: Sides) -> Tensor:
    window = pool.kernel_size, stride, pool.padding, pool.dilation, pool.ceil_mode
    return native_pool.max_pool(x, native_pool.PoolWindow(*window))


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


def group_pool(module: Fieldwise, x: Tensor) -> Tensor:
    channels = _input_channels(module)
    return _scalars(channels, [_largest(module, fields) for fields in channels.split(x)])


def norm_pool(module: Fieldwise, x: Tensor) -> Tensor:
    """Each field's norm; for an induced field, the largest of its subfields'."""
    channels = _input_channels(module)
    parts = []
    for each, fields in zip(channels.sets, channels.split(x), strict=True):
        norms = lengths(fields.unflatten(2, (-1, sizes_of(each.key)[1]))).squeeze(3)
        # The norm keeps its result for the gradient, and an in-place ReLU may follow.
        parts.append(norms.clone() if norms.shape[2] == 1 else _largest(module, norms))
    return _scalars(channels, parts)


def _input_channels(module: Fieldwise) -> Channels:
    if hasattr(module, "_nfields"):  # Only the induced pool has counted its fields.
        return by_size(module, "in_indices_{}")
    sizes = [field.size for field in module.in_type.representations]
    counts = {key: sum([size == key for size in sizes]) for key in module._contiguous}
    sets = [FieldSet(key, count, sizes_of(key)[0]) for key, count in counts.items()]
    return Channels(module, sets, "in_indices_{}")


def _largest(module: Fieldwise, fields: Tensor) -> Tensor:
    """`amax` is much the faster, but shares a derivative between ties, which the hosts do not."""
    is_constant = _torch.is_eager() and not fields.requires_grad
    if is_constant or (_torch.is_exporting() and not module.training):
        return fields.amax(2, keepdim=True)
    return fields.max(2, keepdim=True).values


def _scalars(channels: Channels, parts: list[Tensor]) -> Tensor:
    sets = [FieldSet(each.key, each.fields, 1) for each in channels.sets]
    return Channels(channels.module, sets, "out_indices_{}").join(parts).contiguous()
