"""Pooling over the image, and over each field."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import _torch
from .channels import Channels, by_size, sizes_of
from .protocols import BlurredMaxPool, Grouped, MaxPool, NormMaxPool, Pair, Window

# Below this many values, the calls of the separable maximum cost more than they save.
SMALLEST_SEPARABLE = 8192


def max_pool(module: MaxPool, x: Tensor) -> Tensor:
    return _window_maxima(module, x, module.stride)


def blurred_max_pool(module: BlurredMaxPool, x: Tensor) -> Tensor:
    y = _window_maxima(module, x, (1, 1))
    return F.conv2d(y, module.filter, None, module.stride, module._pad, groups=module.in_type.size)


def _window_maxima(window: Window, x: Tensor, stride: Pair) -> Tensor:
    geometry = window.kernel_size, stride, window.padding, window.dilation, window.ceil_mode
    if not (_torch.is_plain_inference() and _suits_separable(x)):
        return F.max_pool2d(x, *geometry)
    # On NCHW, torch's CPU kernel is scalar, and finds indices that only a gradient needs.
    shape = F.max_pool2d(x[:0], *geometry).shape
    for axis in -2, -1:
        x = _maxima_along(x, axis, shape[axis], *(_along(axis, value) for value in geometry[:4]))
    return x


def _suits_separable(x: Tensor) -> bool:
    large = x.ndim == 4 and x.numel() >= SMALLEST_SEPARABLE
    return large and x.is_cpu and x.is_floating_point() and x.stride(3) == 1 < x.stride(1)


def _along(axis: int, value: int | Pair) -> int:
    return value if isinstance(value, int) else value[axis if len(value) > 1 else 0]


def _maxima_along(
    x: Tensor, axis: int, length: int, size: int, stride: int, padding: int, dilation: int
) -> Tensor:
    span = dilation * (size - 1) + 1
    overhang = (length - 1) * stride + span - padding - x.shape[axis]
    if padding or overhang > 0:
        x = F.pad(x, (0, 0) * (-1 - axis) + (padding, max(overhang, 0)), value=-torch.inf)
    taps = x.unfold(axis, span, stride).unbind(-1)[::dilation]
    y = torch.maximum(taps[0], taps[-1]).contiguous()
    for tap in taps[1:-1]:
        torch.maximum(y, tap, out=y)
    return y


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
    if for_inference or not (fields.requires_grad or _torch.transforms_are_active()):
        return fields.amax(2, keepdim=True)
    return fields.max(2, keepdim=True).values


def _scalars(channels: Channels, parts: list[Tensor]) -> Tensor:
    groups = [group._replace(size=1) for group in channels.groups]
    y = Channels(channels.module, groups, "out_indices_{}").join(parts).contiguous()
    # `amax` and the norm keep their result for the gradient, and an in-place ReLU may follow.
    return y.clone() if y.requires_grad and len(parts) == 1 and not _torch.is_exporting() else y
