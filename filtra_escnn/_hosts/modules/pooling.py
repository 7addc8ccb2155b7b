"""Pooling over the image, and over each field."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import _torch
from .channels import Channels, Group, by_size, sizes_of
from .protocols import AdaptiveMaxPool, BlurredMaxPool, Grouped, MaxPool, NormMaxPool, Pair, Window

# Below this many values, the calls of the separable maximum cost more than they save.
SMALLEST_SEPARABLE = 32768


def max_pool(module: MaxPool, x: Tensor) -> Tensor:
    return _window_maxima(module, x, module.stride)


def blurred_max_pool(module: BlurredMaxPool, x: Tensor) -> Tensor:
    y = _window_maxima(module, x, (1, 1))
    return F.conv2d(y, module.filter, None, module.stride, module._pad, groups=module.in_type.size)


def adaptive_max_pool(module: AdaptiveMaxPool, x: Tensor) -> Tensor:
    if _suits_separable(x) and all(
        length and x.shape[2 + i] % length == 0 for i, length in enumerate(module.output_size)
    ):
        size = x.shape[2] // module.output_size[0], x.shape[3] // module.output_size[1]
        return _separable_maxima(x, size, size, (0, 0), (1, 1), False)
    return F.adaptive_max_pool2d(x, module.output_size)


def _window_maxima(window: Window, x: Tensor, stride: Pair) -> Tensor:
    pool: Callable = _separable_maxima if _suits_separable(x) else F.max_pool2d
    return pool(x, window.kernel_size, stride, window.padding, window.dilation, window.ceil_mode)


def _suits_separable(x: Tensor) -> bool:
    """On NCHW, torch's CPU kernel is scalar, and finds indices that only a gradient needs."""
    if not (_torch.is_plain_inference() and x.is_cpu and x.is_floating_point()):
        return False
    return x.ndim == 4 and x.numel() >= SMALLEST_SEPARABLE and x.stride(3) == 1 < x.stride(1)


def _separable_maxima(
    x: Tensor, size: Pair, stride: Pair, padding: Pair, dilation: Pair, ceil_mode: bool
) -> Tensor:
    # On an empty batch, torch only checks the arguments and works out the shape.
    shape = F.max_pool2d(x[:0], size, stride, padding, dilation, ceil_mode).shape
    rows, columns = ([_along(i, v) for v in (size, stride, padding, dilation)] for i in (0, 1))
    if (rows[0], columns[0]) == x.shape[2:] and rows[2:] == columns[2:] == [0, 1]:
        return x.flatten(2).amax(2)[:, :, None, None]
    y = _maxima_along_last(x.mT, shape[2], *rows).mT
    return _maxima_along_last(y, shape[3], *columns).contiguous()


def _along(axis: int, value: int | Pair) -> int:
    return value if isinstance(value, int) else value[axis % len(value)]


def _maxima_along_last(
    x: Tensor, length: int, size: int, stride: int, padding: int, dilation: int
) -> Tensor:
    whole, partial = [], []  # A window's taps: those that every output has, and the others.
    for offset in range(-padding, size * dilation - padding, dilation):
        first = max(0, -(offset // stride))
        tap = x[..., offset + first * stride :: stride][..., : max(0, length - first)]
        if tap.shape[-1] == length:
            whole.append(tap)
        else:
            partial.append((first, tap))
    if whole:
        y = torch.maximum(whole[0], whole[-1])
    else:
        y = x.new_full((*x.shape[:-1], length), -torch.inf)
    for first, tap in [(0, tap) for tap in whole[1:-1]] + partial:
        target = y[..., first : first + tap.shape[-1]]
        torch.maximum(target, tap, out=target)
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
