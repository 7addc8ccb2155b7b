"""The equivalent in `torch.nn` of a host's module whose own `export` is missing or falls short."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from .host import LAYERS
from .layers import torch_convolution
from .modules.module_types import Norm


def _batch_norm(module: Norm) -> nn.Module:
    sizes = [field.size for field in module.in_type.representations]
    channel_sizes = torch.from_numpy(np.repeat(sizes, sizes))
    norms = {size: getattr(module, f"batch_norm_[{size}]") for size in set(sizes)}
    plain = nn.BatchNorm2d(module.in_type.size, module.eps, module.momentum, module.affine)
    own = plain.to(norms[sizes[0]].running_mean).state_dict()
    for size, norm in norms.items():
        for name, values in norm.state_dict().items():
            if values.dim():
                own[name][channel_sizes == size] = values.repeat_interleave(size)
    return plain


POINTWISE = {"relu": nn.ReLU, "elu": nn.ELU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}
# By the class's name in a host's `nn`.
EQUIVALENTS: dict[str, Callable[..., nn.Module]] = {
    **dict.fromkeys(LAYERS, torch_convolution),
    "InnerBatchNorm": _batch_norm,
    "PointwiseNonLinearity": lambda m: POINTWISE[m._function.__name__](),
    "R2Upsampling": lambda m: nn.Upsample(m._size, m._scale_factor, m._mode, m._align_corners),
    "PointwiseAvgPool": lambda m: nn.AvgPool2d(m.kernel_size, m.stride, m.padding, m.ceil_mode),
    "PointwiseMaxPool": lambda m: nn.MaxPool2d(
        m.kernel_size, m.stride, m.padding, m.dilation, ceil_mode=m.ceil_mode
    ),
}
