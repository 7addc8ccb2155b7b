"""`InnerBatchNorm`, which holds one torch batch norm, an inner norm, for each size of field.

A call takes one of three routes:

1. In inference, one batch norm over all the channels may stand for the inner norms.
2. In training, large fields go to our kernels: a compiled one on the CPU, or pieces on a GPU.
3. Everything else is torch's batch norm on each set of fields, as in the hosts.
"""

from collections.abc import Callable
from typing import Protocol, TypeGuard

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import _torch
from ..._native import batch_norm as cpu_batch_norm
from . import split_batch_norm
from .batch_norms import count_batch, track
from .channels import Channels, by_size, like
from .module_types import InnerBatchNorm

Norm = nn.BatchNorm3d


def normalise(module: InnerBatchNorm, x: Tensor) -> Tensor:
    channels = by_size(module, "indices_{}")
    norms = [module.get_submodule(f"batch_norm_[{each.size}]") for each in channels.sets]
    # Users hook and replace single norms. Those must be called, and may keep their outputs.
    plain = [norm for norm in norms if _is_the_hosts(norm) and _torch.is_called_plainly(norm)]
    if len(plain) < len(norms):
        parts = [_call(norms[i], fields) for i, fields in enumerate(channels.split(x))]
        return like(x, _join(channels, parts).clone())

    is_one_view, is_eager = len(norms) == 1 and x.is_contiguous(), _torch.is_eager()
    # Not where there are gradients: on channels-last, torch adds those up in single precision.
    spares_copies = is_eager and not (is_one_view or torch.is_grad_enabled())
    if (spares_copies or _torch.is_exporting()) and _are_frozen_alike(plain):
        return like(x, _over_all_channels(channels, plain, x))

    parts = [_stand_for(plain[i], part.contiguous()) for i, part in enumerate(channels.split(x))]
    if not is_one_view:
        return like(x, _join(channels, parts))
    if not is_eager:  # A mode may have kept the output too.
        return channels.join(parts).clone()
    # An in-place ReLU on a view would make autograd copy the gradient twice.
    return _torch.untracked_view(parts[0], x.shape)


def _is_the_hosts(norm: nn.Module) -> TypeGuard[Norm]:
    """escnn has a class of its own for volumes. All three differ only in the axes they demand."""
    return (
        type(norm).__name__ == "BatchNorm4d" or type(norm) is Norm or type(norm) is nn.BatchNorm2d
    )


def _join(channels: Channels, parts: list[Tensor]) -> Tensor:
    # Flattening makes each part's gradient contiguous. torch sums a strided one less accurately.
    return channels.join([part.flatten().view_as(part) for part in parts])


def _call(norm: nn.Module, fields: Tensor) -> Tensor:
    if fields.ndim == 3 and isinstance(norm, nn.BatchNorm2d):  # escnn's, where there is no image.
        return norm(fields[..., None].contiguous())[..., 0]
    return norm(fields.contiguous())


def _are_frozen_alike(norms: list[Norm]) -> bool:
    if any(norm.training or norm.running_mean is None for norm in norms):
        return False
    eps, is_bare = norms[0].eps, norms[0].weight is None
    return all(n.eps == eps and (n.weight is None) == (n.bias is None) == is_bare for n in norms)


def _over_all_channels(channels: Channels, norms: list[Norm], x: Tensor) -> Tensor:
    columns = [[norm.get_buffer(f"running_{name}") for norm in norms] for name in ("mean", "var")]
    if norms[0].weight is not None:
        columns += [[norm.weight for norm in norms], [norm.bias for norm in norms]]
    mean, variance, *affine = channels.spread(*columns)
    weight, bias = affine or (None, None)
    return F.batch_norm(x, mean.detach(), variance.detach(), weight, bias, eps=norms[0].eps)


def _stand_for(norm: Norm, fields: Tensor) -> Tensor:
    """What `norm(fields)` does."""
    if not norm.training:
        return _call(norm, fields)
    mean, variance, batches = None, None, None
    if norm.track_running_stats:
        mean, variance, batches = norm.running_mean, norm.running_var, norm.num_batches_tracked
        if mean is None or variance is None or batches is None:
            return _call(norm, fields)
        # torch would read the count back from the device. A recomputation would stop half way.
        if norm.momentum is None and not _torch.may_be_recomputed():
            own = torch.zeros_like(mean), torch.zeros_like(variance)
            y = F.batch_norm(fields, *own, norm.weight, norm.bias, True, 1.0, norm.eps)
            share = count_batch(batches, None, mean.dtype)
            track(mean, own[0], share)
            track(variance, own[1], share)
            return y
    vectors = norm.weight, norm.bias, mean, variance
    is_split = split_batch_norm.covers(fields, vectors)
    if not (norm.eps > 0 and (is_split or cpu_batch_norm.covers(fields, vectors))):
        return _call(norm, fields)
    if batches is not None:
        batches.add_(1)
    return _OwnKernels.apply(fields, *vectors, norm.momentum or 0.0, norm.eps, is_split)


class _NormContext(Protocol):
    save_for_backward: Callable[..., None]
    saved_tensors: tuple[Tensor, Tensor | None, Tensor, Tensor]
    needs_input_grad: tuple[bool, ...]
    eps: float
    is_split: bool


class _OwnKernels(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _NormContext,
        fields: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        running_mean: Tensor | None,
        running_variance: Tensor | None,
        momentum: float,
        eps: float,
        is_split: bool,
    ) -> Tensor:
        kernel = split_batch_norm.normalise if is_split else cpu_batch_norm.normalise
        y, mean, inverse = kernel(
            fields, (weight, bias, running_mean, running_variance), momentum, eps
        )
        ctx.save_for_backward(fields, weight, mean, inverse)
        ctx.eps, ctx.is_split = eps, is_split
        return y

    @staticmethod
    def backward(ctx: _NormContext, gradient: Tensor) -> tuple[Tensor | None, ...]:
        fields, weight, mean, inverse = ctx.saved_tensors
        needs = ctx.needs_input_grad[:3]
        if ctx.is_split and _torch.is_plain_inference() and _torch.is_ordinary(gradient):
            found = split_batch_norm.gradients(gradient, fields, weight, mean, inverse)
        else:
            found = torch.ops.aten.native_batch_norm_backward.default(
                gradient.contiguous(),
                fields,
                weight,
                None,
                None,
                mean,
                inverse,
                True,
                ctx.eps,
                needs,
            )
        return *(found[i] if needs[i] else None for i in range(3)), None, None, None, None, None
