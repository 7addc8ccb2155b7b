"""Plain torch modules for those of the hosts' modules whose own `export` is missing or wrong."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from torch import nn

from .layers import torch_convolution
from .modules.protocols import BlurredMaxPool, Module, Nonlinearity, Pair, Upsampling, Window


class InnerBatchNorm(Module, Protocol):
    eps: float
    momentum: float | None
    affine: bool


def probe_sizes(module: nn.Module, dimensions: int) -> list[tuple[int, ...]]:
    """Image sizes to try a module on. No stride is centred on both sides of the first."""
    masks = [part.mask for part in module.modules() if type(part).__name__ == "MaskModule"]
    sizes = [tuple(mask.shape[2:]) for mask in masks if isinstance(mask, torch.Tensor)]
    sizes += [(12, 13, 14)[:dimensions], (32,) * dimensions]
    return sizes if dimensions > 2 else [*sizes, (129,) * dimensions, (256,) * dimensions]


def _fixed_convolution(
    kernel: torch.Tensor, stride: Pair = (1, 1), padding: Pair = (0, 0), groups: int = 1
) -> nn.Module:
    outputs, inputs, height, width = kernel.shape
    plain = nn.Conv2d(
        inputs * groups, outputs, (height, width), stride, padding, 1, groups, False, device="meta"
    )
    plain.weight = nn.Parameter(kernel.clone(), requires_grad=False)
    return plain


def _blur(module: BlurredMaxPool, padding: Pair) -> nn.Module:
    return _fixed_convolution(module.filter, module.stride, padding, module.in_type.size)


def _max_pool(module: Window, stride: Pair) -> nn.Module:
    return nn.MaxPool2d(
        module.kernel_size, stride, module.padding, module.dilation, ceil_mode=module.ceil_mode
    )


def _group_pooling(module: Module) -> nn.Module:
    (size,) = {field.size for field in module.in_type.representations}
    return nn.Sequential(
        nn.Unflatten(1, (1, module.in_type.size)), nn.MaxPool3d((size, 1, 1)), nn.Flatten(1, 2)
    )


def _batch_norm(module: InnerBatchNorm) -> nn.Module:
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


def _disentangle(module: Module) -> nn.Module:
    names = [field.name for field in module.in_type.representations]
    matrix = torch.block_diag(*[getattr(module, f"change_of_basis_{name}") for name in names])
    if torch.equal(matrix, torch.eye(len(matrix)).to(matrix)):
        return nn.Identity()
    return _fixed_convolution(matrix[:, :, None, None])


def _pointwise(module: Nonlinearity) -> nn.Module:
    table = {"relu": nn.ReLU, "elu": nn.ELU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}
    return table[module._function.__name__]()


def _upsampling(module: Upsampling) -> nn.Module:
    return nn.Upsample(module._size, module._scale_factor, module._mode, module._align_corners)


# By the class's name in a host's `nn`. One that raises, or gives other outputs, is passed over.
EXPORTERS: dict[str, Callable[..., nn.Module]] = {
    "R2Conv": torch_convolution,
    "R2ConvTransposed": torch_convolution,
    "Linear": torch_convolution,
    "InnerBatchNorm": _batch_norm,
    "GroupPooling": _group_pooling,
    "DisentangleModule": _disentangle,
    "PointwiseNonLinearity": _pointwise,
    "R2Upsampling": _upsampling,
    "FieldDropout": lambda m: nn.Identity(),
    "PointwiseAvgPool": lambda m: nn.AvgPool2d(m.kernel_size, m.stride, m.padding, m.ceil_mode),
    "PointwiseAvgPoolAntialiased": lambda m: _blur(m, m.padding),
    "PointwiseMaxPoolAntialiased": lambda m: nn.Sequential(_max_pool(m, (1, 1)), _blur(m, m._pad)),
    "PointwiseMaxPool": lambda m: _max_pool(m, m.stride),
}
