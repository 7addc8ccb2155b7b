"""`InnerBatchNorm`, which holds one torch batch norm for each size of field."""

from collections.abc import Callable
from typing import Protocol, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import _torch
from ..._native import batch_norm
from . import split_batch_norm
from .batch_norms import count_batch, track
from .channels import Channels, by_size, like
from .protocols import BatchNorm, Grouped

Norm = nn.BatchNorm3d
PIXELS = 0, 2, 3
# Below this many values, copying each group's fields costs less than the calls that avoid it.
SMALLEST_UNCOPIED = 65536


def normalise(module: Grouped, x: Tensor) -> Tensor:
    channels = by_size(module, "indices_{}")
    norms = [getattr(module, f"batch_norm_[{group.size}]") for group in channels.groups]
    one_view = len(norms) == 1 and x.is_contiguous()
    is_single = one_view and type(norms[0]) is Norm
    if is_single and batch_norm.covers(norms[0], x, channels.groups[0].fields):
        return batch_norm.normalise(norms[0], x)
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
    if any((norm.weight is None) != (norm.bias is None) for norm in norms):
        return False
    settings = [(n.eps, n.training, n.weight is None, n.running_mean is None) for n in norms]
    return all(setting == settings[0] for setting in settings[1:])


def _call(norm: Norm, fields: Tensor) -> Tensor:
    if not hasattr(norm, "running_mean"):  # Whatever has replaced it may return its input.
        return norm(fields).clone()
    if fields.ndim == 3 and isinstance(norm, nn.BatchNorm2d):  # escnn's, where there is no image.
        return norm(fields[..., None])[..., 0]
    uses_batch = norm.training or norm.running_mean is None
    if uses_batch and split_batch_norm.is_worth_splitting(fields) and _are_alike([norm]):
        y, mean, variance = split_batch_norm.batch_norm(fields, norm.weight, norm.bias, norm.eps)
        _record_biased(norm, mean, variance, fields.numel() // fields.shape[1])
        return y
    if not (_is_tracking(norm) and norm.momentum is None and _are_alike([norm])):
        return norm(fields)
    # For a cumulative average, torch would read the count of batches back from the device.
    mean, variance = (torch.zeros_like(t) for t in _running(norm))
    y = F.batch_norm(fields, mean, variance, norm.weight, norm.bias, True, 1.0, norm.eps)
    _record(norm, mean, variance)
    return y


def _is_tracking(norm: Norm) -> bool:
    return norm.training and norm.track_running_stats and norm.running_mean is not None


def _running(norm: Norm) -> list[Tensor]:
    return [getattr(norm, name) for name in ("running_mean", "running_var")]


def _record(norm: Norm, mean: Tensor, variance: Tensor) -> None:
    share = count_batch(cast(BatchNorm, norm))
    for running, new in zip(_running(norm), (mean, variance), strict=True):
        track(running, new, share)


def _record_biased(norm: Norm, mean: Tensor, variance: Tensor, count: int) -> None:
    if _is_tracking(norm):
        _record(norm, mean, variance * (count / (count - 1)))


def _per_channel(
    channels: Channels, norms: list[Norm], means: list[Tensor], variances: list[Tensor]
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """The mean, the variance, the weight and the bias, as `F.batch_norm` takes them."""
    if norms[0].weight is None:
        mean, variance = channels.spread(means, variances)
        return mean, variance, None, None
    weights, biases = [norm.weight for norm in norms], [norm.bias for norm in norms]
    mean, variance, weight, bias = channels.spread(means, variances, weights, biases)
    return mean.detach(), variance.detach(), weight, bias


def _with_running_statistics(channels: Channels, norms: list[Norm], x: Tensor) -> Tensor:
    means, variances = map(list, zip(*map(_running, norms), strict=True))
    return F.batch_norm(x, *_per_channel(channels, norms, means, variances), eps=norms[0].eps)


def _suits_batch_statistics(x: Tensor) -> bool:
    if _torch.is_recording() or _torch.transforms_are_active():
        return False
    return (
        x.is_cpu
        and x.dtype.itemsize >= 4
        and x.ndim == 4
        and x.numel() >= SMALLEST_UNCOPIED > x.shape[1]
    )


def _with_batch_statistics(channels: Channels, norms: list[Norm], x: Tensor) -> Tensor:
    """Fields of several sizes, or channels-last ones, have no view that torch's kernel takes."""

    def pool(*columns: Tensor) -> tuple[Tensor, ...]:
        parts = channels.split(torch.stack(columns))
        return channels.join([p.mean(2, keepdim=True).expand_as(p) for p in parts]).unbind()

    of_channels = torch.stack(torch.batch_norm_update_stats(x.detach(), None, None, 0.0))
    means, variances = [], []
    for norm, (own_means, own_variances) in zip(norms, channels.split(of_channels), strict=True):
        between, mean = torch.var_mean(own_means, 1, correction=0)
        means.append(mean)
        variances.append(own_variances.mean(1) + between)
        _record_biased(norm, mean, variances[-1], x.numel() // x.shape[1] * own_means.shape[1])
    return _Normalise.apply(x, *_per_channel(channels, norms, means, variances), norms[0].eps, pool)


class _Saved(Protocol):
    saved_tensors: tuple[Tensor, ...]
    eps: float
    pool: Callable[..., tuple[Tensor, ...]]

    def save_for_backward(self, *tensors: Tensor | None) -> None: ...


class _Normalise(torch.autograd.Function):
    """Batch normalisation by x's own statistics, shared among the channels that `pool` averages."""

    @staticmethod
    def forward(
        ctx: _Saved,
        x: Tensor,
        mean: Tensor,
        variance: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        eps: float,
        pool: Callable[..., tuple[Tensor, ...]],
    ) -> Tensor:
        ctx.save_for_backward(x, mean, variance, weight)
        ctx.eps, ctx.pool = eps, pool
        return F.batch_norm(x, mean, variance, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: _Saved, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, mean, variance, weight = ctx.saved_tensors
        differentiable = torch.is_grad_enabled()  # A second derivative needs every use of x.
        if differentiable:
            centred = x - ctx.pool(x.mean(PIXELS))[0][:, None, None]
            variance = ctx.pool(centred.square().mean(PIXELS))[0]
            normal = centred * (variance + ctx.eps).rsqrt()[:, None, None]
            of_weight, of_bias = (gradient * normal).sum(PIXELS), gradient.sum(PIXELS)
        else:
            gradient = like(x, gradient)
            _, of_weight, of_bias = torch.ops.aten.native_batch_norm_backward(
                gradient, x, weight, mean, variance, None, None, False, ctx.eps, [False, True, True]
            )
        scale = (variance + ctx.eps).rsqrt() * (1 if weight is None else weight)
        share = scale * (-x.shape[1] / x.numel())
        slope, offset = (sums * share for sums in ctx.pool(of_weight, of_bias))
        if differentiable:
            of_x = normal * slope[:, None, None] + offset[:, None, None]
        else:
            of_x = F.batch_norm(x, mean, variance, slope, offset, eps=ctx.eps)
        of_x.addcmul_(gradient, scale[:, None, None])
        of_parameters = (None, None) if weight is None else (of_weight, of_bias)
        return of_x, None, None, *of_parameters, None, None
