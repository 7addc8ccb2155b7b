"""escnn's two layers, with FILTRA as their default and a typed signature."""

import torch
from escnn import nn

from .._conv.options import ClassDefault

FILTRA = ClassDefault("filtra")


class R2Conv(nn.R2Conv):
    """escnn's `R2Conv`, with `basis="filtra"` as its default. It needs escnn.

    It maps a `GeometricTensor` of shape [batch, in_type.size, height, width] to one of shape
    [batch, out_type.size, new height, new width], whose sides are those of `torch.nn.Conv2d`.

    Args:
        basis: "filtra" (the paper's kernels), "filtra-full" (the complete space), "filtra-smooth"
            (filters that rotate exactly, for SO(2) and O(2) too) or "harmonic" (escnn's own).
            Left out, it follows an enclosing `use_basis`.
        interpolation: how the first two rotate a filter by other angles than quarter turns:
            "kriging" (the default), "bilinear", "bicubic" or "nearest".
        algorithm: "auto" (the default for the FILTRA bases), "dense", "fourier" or "fastest".
        isotropic: whether it works on the disk that is inscribed in its input, and low-passes
            before a stride. Left out, it follows an enclosing `use_basis`, or else is off.
        harmonic_options: escnn's `sigma`, `rings` and so on, for `basis="harmonic"` only.

    The other arguments are escnn's, and `device` and `dtype` are torch's.

    >>> import torch, filtra_escnn
    >>> from escnn import gspaces, nn
    >>> space = gspaces.rot2dOnR2(8)
    >>> features = nn.FieldType(space, [space.regular_repr] * 2)
    >>> conv = filtra_escnn.R2Conv(features, features, 5, basis="filtra-full")
    >>> conv(features(torch.ones(1, 16, 9, 9))).shape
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
        isotropic: bool | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        **harmonic_options: object,
    ) -> None:
        super().__init__(
            *(in_type, out_type, kernel_size, padding, stride, dilation, padding_mode, groups),
            bias=bias,
            initialize=initialize,
            basis=basis,
            interpolation=interpolation,
            algorithm=algorithm,
            isotropic=isotropic,
            device=device,
            dtype=dtype,
            **harmonic_options,
        )


class R2ConvTransposed(nn.R2ConvTransposed):
    """escnn's `R2ConvTransposed`, with `basis="filtra"` as its default. It needs escnn.

    Its arguments and shapes are like those of `R2Conv`, and the output's sides are those of
    `torch.nn.ConvTranspose2d`.

    >>> import torch, filtra_escnn
    >>> from escnn import gspaces, nn
    >>> space = gspaces.rot2dOnR2(8)
    >>> features = nn.FieldType(space, [space.regular_repr] * 2)
    >>> up = filtra_escnn.R2ConvTransposed(features, features, 3, padding=1, stride=2)
    >>> up(features(torch.ones(1, 16, 9, 9))).shape
    torch.Size([1, 16, 17, 17])
    """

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
        isotropic: bool | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        **harmonic_options: object,
    ) -> None:
        super().__init__(
            *(in_type, out_type, kernel_size, padding, output_padding, stride, dilation, groups),
            bias=bias,
            initialize=initialize,
            basis=basis,
            interpolation=interpolation,
            algorithm=algorithm,
            isotropic=isotropic,
            device=device,
            dtype=dtype,
            **harmonic_options,
        )
