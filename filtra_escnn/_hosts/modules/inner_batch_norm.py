"""`InnerBatchNorm`, which holds one torch batch norm for each size of field."""

from collections.abc import Callable
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import _torch
from .channels import Channels, by_size, like
from .protocols import Grouped

Norm = nn.BatchNorm3d
PIXELS = 0, 2, 3


def inner_batch_norm(module: Grouped, x: Tensor) -> Tensor:
    channels = by_size(module, "indices_{}")
    norms = [getattr(module, f"batch_norm_[{group.size}]") for group in channels.groups]
    one_view = len(norms) == 1 and x.is_contiguous()
    if (_torch.is_exporting() or not one_view) and _are_alike(norms):
        if not norms[0].training and norms[0].running_mean is not None:
            return like(x, _with_running_statistics(channels, norms, x))
        if _suits_batch_statistics(x):
            return like(x, _with_batch_statistics(channels, norms, x))
    parts = [_call(norms[i], part.contiguous()) for i, part in enumerate(channels.split(x))]
    if one_view and parts[0].requires_grad and not _torch.is_recording():
        # An in-place ReLU on a view would make autograd copy the gradient twice.
        return like(x, _torch.untracked_view(parts[0], x.shape))
    return like(x, channels.join(parts))


def _are_alike(norms: list[Norm]) -> bool:
    """Whether one call can stand for them all. Users freeze, hook and replace single norms."""
    if any(type(norm) is not Norm or _torch.has_hooks(norm) for norm in norms):
        return False
    settings = [
        (n.eps, n.training, n.track_running_stats, n.weight is None, n.running_mean is None)
        for n in norms
    ]
    return all(setting == settings[0] for setting in settings[1:])


def _call(norm: Norm, fields: Tensor) -> Tensor:
    if not (_is_tracking(norm) and norm.momentum is None and _are_alike([norm])):
        return norm(fields)
    # For a cumulative average, torch would read the count of batches back from the device.
    mean, variance = (torch.zeros_like(t) for t in _running(norm))
    y = F.batch_norm(fields, mean, variance, norm.weight, norm.bias, True, 1.0, norm.eps)
    _track(norm, mean, variance)
    return y


def _is_tracking(norm: Norm) -> bool:
    return norm.training and getattr(norm, "track_running_stats", False)


def _running(norm: Norm) -> list[Tensor]:
    return [norm.get_buffer(name) for name in ("running_mean", "running_var")]


def _track(norm: Norm, mean: Tensor, variance: Tensor) -> None:
    batches = norm.get_buffer("num_batches_tracked").add_(1)
    share = 1 / batches.to(mean.dtype) if norm.momentum is None else norm.momentum
    for running, new in zip(_running(norm), (mean, variance), strict=True):
        running.lerp_(new, share)


def _spread(channels: Channels, norms: list[Norm], *names: str) -> list[Tensor | None]:
    columns = [[getattr(norm, name) for norm in norms] for name in names]
    return [None if values[0] is None else channels.spread(values) for values in columns]


def _with_running_statistics(channels: Channels, norms: list[Norm], x: Tensor) -> Tensor:
    mean, variance = _spread(channels, norms, "running_mean", "running_var")
    weight, bias = _spread(channels, norms, "weight", "bias")
    return F.batch_norm(x, mean, variance, weight, bias, eps=norms[0].eps)


def _suits_batch_statistics(x: Tensor) -> bool:
    if _torch.is_recording() or _torch.transforms_are_active():
        return False
    return x.is_cpu and x.dtype.itemsize >= 4 and x.ndim == 4 and x.numel() > x.shape[1]


def _with_batch_statistics(channels: Channels, norms: list[Norm], x: Tensor) -> Tensor:
    """Fields of several sizes, or channels-last ones, have no view that torch's kernel takes."""

    def field_means(values: Tensor) -> list[Tensor]:
        return [part[0].mean(1) for part in channels.split(values[None])]

    def pool(values: Tensor) -> Tensor:
        return channels.spread(field_means(values))

    own_mean, own_variance = torch.batch_norm_update_stats(x.detach(), None, None, 0.0)
    means = field_means(own_mean)
    mean = channels.spread(means)
    variances = field_means(own_variance + (own_mean - mean).square())
    for i, norm in enumerate(norms):
        count = x.numel() // x.shape[1] * channels.groups[i].size
        if _is_tracking(norm):
            _track(norm, means[i], variances[i] * (count / (count - 1)))
    weight, bias = _spread(channels, norms, "weight", "bias")
    variance = channels.spread(variances)
    return _Normalise.apply(x, weight, bias, mean, variance, norms[0].eps, pool)


class _Saved(Protocol):
    saved_tensors: tuple[Tensor, ...]
    eps: float
    pool: Callable[[Tensor], Tensor]

    def save_for_backward(self, *tensors: Tensor | None) -> None: ...


class _Normalise(torch.autograd.Function):
    """Batch normalisation whose statistics, those of x, are shared as `pool` averages channels."""

    @staticmethod
    def forward(
        ctx: _Saved,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        mean: Tensor,
        variance: Tensor,
        eps: float,
        pool: Callable[[Tensor], Tensor],
    ) -> Tensor:
        ctx.save_for_backward(x, weight, mean, variance)
        ctx.eps, ctx.pool = eps, pool
        return F.batch_norm(x, mean, variance, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: _Saved, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, variance = ctx.saved_tensors
        if torch.is_grad_enabled():  # A second derivative needs every dependence on x.
            mean = ctx.pool(x.mean(PIXELS))
            centred = x - mean[:, None, None]
            variance = ctx.pool(centred.square().mean(PIXELS))
            of_weight = (gradient * centred).sum(PIXELS) * (variance + ctx.eps).rsqrt()
            of_bias = gradient.sum(PIXELS)
        else:
            gradient = like(x, gradient)
            _, of_weight, of_bias = torch.ops.aten.native_batch_norm_backward(
                gradient, x, weight, mean, variance, None, None, False, ctx.eps, [False, True, True]
            )
        count, precision = x.numel() // x.shape[1], (variance + ctx.eps).rsqrt()
        scale = precision if weight is None else precision * weight
        slope = ctx.pool(of_weight) * scale * precision / -count
        offset = ctx.pool(of_bias) * scale / -count - slope * mean
        # With two broadcast operands, `addcmul` would not be vectorised.
        of_x = (x * slope[:, None, None]).add_(offset[:, None, None])
        of_x.addcmul_(gradient, scale[:, None, None])
        of_parameters = (None, None) if weight is None else (of_weight, of_bias)
        return of_x, *of_parameters, None, None, None, None
