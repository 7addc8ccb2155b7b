"""Letting a stock convolution's basis expansion, whose arithmetic stays the host's, be traced."""

from collections.abc import Callable

import torch
from torch import nn

from ..._torch import tensors_are_fake
from ..host import Host, replacing

_FOLDERS = "nn.modules.basismanager", "nn.modules.r2_conv"  # escnn's and e2cnn's.
EXPANSIONS = tuple(f"{folder}.basisexpansion_blocks.BlocksBasisExpansion" for folder in _FOLDERS)
COMPARED_BY_VALUE = (
    *EXPANSIONS,
    *(f"{folder}.basisexpansion_singleblock.SingleBlockBasisExpansion" for folder in _FOLDERS),
    "kernels.AdjointBasis",
    "kernels.UnionBasis",
    "kernels.CircularShellsBasis",
    "kernels.GaussianRadialProfile",
    "kernels.SteerableKernelBasis",
    "kernels.WignerEckartBasis",
    "kernels.RestrictedWignerEckartBasis",
    "kernels.PointBasis",
)


@replacing
def integer_bounds(
    host: Host, stock: Callable, expansion: nn.Module, *args: object, **keywords: object
) -> None:
    """The hosts keep the ends of a block as tensors, which a graph cannot use as sizes."""
    stock(expansion, *args, **keywords)
    for name, bounds in vars(expansion).items():
        if name.startswith(("in_indices_", "out_indices_")):
            bounds[:] = map(int, bounds)


@replacing
def by_identity(host: Host, stock: Callable, module: nn.Module, *other: object) -> int | bool:
    """`__hash__` and `__eq__`. The hosts' read tensors, and torch.export keeps modules in sets."""
    if not (torch.compiler.is_compiling() or tensors_are_fake()):
        return stock(module, *other)
    return module is other[0] if other else id(module)
