"""Plain torch modules for those of the hosts' modules whose own `export` is missing or wrong."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from .layers import torch_convolution


def _fixed_convolution(kernel: torch.Tensor, channels: int, **geometry: Any) -> nn.Module:
    plain = nn.utils.skip_init(
        nn.Conv2d, channels, len(kernel), kernel.shape[2:], bias=False, **geometry
    )
    plain.weight = nn.Parameter(kernel.clone(), requires_grad=False)
    return plain


def _blur(module: Any, padding: tuple[int, int]) -> nn.Module:
    channels = module.in_type.size
    return _fixed_convolution(
        module.filter, channels, stride=module.stride, padding=padding, groups=channels
    )


def _max_pool(module: Any, stride: Any) -> nn.Module:
    return nn.MaxPool2d(
        module.kernel_size, stride, module.padding, module.dilation, ceil_mode=module.ceil_mode
    )


def _group_pooling(module: Any) -> nn.Module:
    sizes = {field.size for field in module.in_type.representations}
    if len(sizes) > 1:
        raise NotImplementedError(f"its fields have different sizes, {sorted(sizes)}")
    return nn.Sequential(
        nn.Unflatten(1, (1, module.in_type.size)),
        nn.MaxPool3d((sizes.pop(), 1, 1)),
        nn.Flatten(1, 2),
    )


def _batch_norm(module: Any) -> nn.Module:
    if not module.track_running_stats:
        raise NotImplementedError("it keeps no running statistics")
    sizes = [field.size for field in module.in_type.representations]
    channel_sizes = torch.from_numpy(np.repeat(sizes, sizes))
    norms = {size: getattr(module, f"batch_norm_[{size}]") for size in set(sizes)}
    plain = nn.BatchNorm2d(module.in_type.size, module.eps, module.momentum, module.affine)
    plain.to(norms[sizes[0]].running_mean)
    for size, norm in norms.items():
        for name in ["running_mean", "running_var"] + ["weight", "bias"] * module.affine:
            values = getattr(norm, name).data.repeat_interleave(size)
            getattr(plain, name).data[channel_sizes == size] = values
    return plain


def _disentangle(module: Any) -> nn.Module:
    names = [field.name for field in module.in_type.representations]
    matrix = torch.block_diag(*[getattr(module, f"change_of_basis_{name}") for name in names])
    if torch.equal(matrix, torch.eye(len(matrix)).to(matrix)):
        return nn.Identity()
    return _fixed_convolution(matrix[:, :, None, None], len(matrix))


def _pointwise(module: Any) -> nn.Module:
    table = {"relu": nn.ReLU, "elu": nn.ELU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}
    return table[module._function.__name__]()


# By the class's name in a host's `nn`; a subclass comes before its base.
EXPORTERS: dict[str, Callable[[Any], nn.Module]] = {
    "R2Conv": torch_convolution,
    "R2ConvTransposed": torch_convolution,
    "InnerBatchNorm": _batch_norm,
    "GroupPooling": _group_pooling,
    "DisentangleModule": _disentangle,
    "PointwiseNonLinearity": _pointwise,
    "FieldDropout": lambda m: nn.Identity(),
    "PointwiseAvgPool": lambda m: nn.AvgPool2d(m.kernel_size, m.stride, m.padding, m.ceil_mode),
    "PointwiseAvgPoolAntialiased": lambda m: _blur(m, m.padding),
    "PointwiseMaxPoolAntialiased": lambda m: nn.Sequential(_max_pool(m, 1), _blur(m, m._pad)),
    "PointwiseMaxPool": lambda m: _max_pool(m, m.stride),
}
