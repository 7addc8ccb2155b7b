"""escnn's two layers, with FILTRA as their default and a typed signature."""

from typing import Any

import torch
from escnn import nn

from .._conv.options import ClassDefault

FILTRA = ClassDefault("filtra")


class R2Conv(nn.R2Conv):
    """escnn's `R2Conv`, with `basis="filtra"` as its default.

    It takes a `GeometricTensor` of shape [batch, in_type.size, height, width].

    Args:
        basis: "filtra" (the paper's kernels), "filtra-full" (the complete space) or "harmonic"
            (escnn's own). Left out, it follows an enclosing `use_basis`.
        interpolation: how a filter is rotated off the grid: "kriging" (the default), "bilinear",
            "bicubic" or "nearest".
        algorithm: "auto" (the default for the FILTRA bases), "dense" or "fourier".
        harmonic_options: escnn's `sigma`, `rings` and so on, for `basis="harmonic"` only.

    The other arguments are escnn's; `device` and `dtype` are torch's.

    >>> from escnn import gspaces
    >>> space = gspaces.rot2dOnR2(8)
    >>> features = nn.FieldType(space, [space.regular_repr] * 2)
    >>> R2Conv(features, features, 5)(features(torch.ones(1, 16, 9, 9))).shape
    torch.Size([1, 16, 5, 5])
    """

    __module__ = "filtra_escnn"

    def __init__(
        self,
        in_type: nn.FieldType,
        out_type: nn.FieldType,
        kernel_size: int,
        padding: int | tuple[int, int] | str = 0,
        stride: int | tuple[int, int] = 1,
        dilation: int = 1,
        padding_mode: str = "zeros",
        groups: int = 1,
        bias: bool = True,
        *,
        initialize: bool = True,
        basis: str = FILTRA,
        interpolation: str | None = None,
        algorithm: str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        **harmonic_options: Any,
    ) -> None:
        super().__init__(
            *(in_type, out_type, kernel_size, padding, stride, dilation, padding_mode, groups),
            bias=bias,
            initialize=initialize,
            basis=basis,
            interpolation=interpolation,
            algorithm=algorithm,
            device=device,
            dtype=dtype,
            **harmonic_options,
        )


class R2ConvTransposed(nn.R2ConvTransposed):
    """escnn's `R2ConvTransposed`, with `basis="filtra"` as its default. See `R2Conv`."""

    __module__ = "filtra_escnn"

    def __init__(
        self,
        in_type: nn.FieldType,
        out_type: nn.FieldType,
        kernel_size: int,
        padding: int | tuple[int, int] = 0,
        output_padding: int | tuple[int, int] = 0,
        stride: int | tuple[int, int] = 1,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        initialize: bool = True,
        basis: str = FILTRA,
        interpolation: str | None = None,
        algorithm: str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        **harmonic_options: Any,
    ) -> None:
        super().__init__(
            *(in_type, out_type, kernel_size, padding, output_padding, stride, dilation, groups),
            bias=bias,
            initialize=initialize,
            basis=basis,
            interpolation=interpolation,
            algorithm=algorithm,
            device=device,
            dtype=dtype,
            **harmonic_options,
        )
