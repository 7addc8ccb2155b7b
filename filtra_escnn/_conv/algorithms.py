"""The ways to convolve. Each asks the basis for the operand that it needs, and applies it."""

from abc import ABC, abstractmethod

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .._basis.basis import Basis, Layer
from .._fourier import FourierPlan, fourier_conv2d, geometry_obstacle
from .._math.group import PlanarGroup, rotation
from .geometry import Geometry

# C4 and then its mirror images, in the order of a plan's tables.
GRID_SYMMETRIES = [rotation(r * np.pi / 2) @ np.diag([1, f]) for f in (1, -1) for r in range(4)]


class Algorithm(ABC):
    def __init__(self, geometry: Geometry, basis: Basis) -> None:
        self.geometry, self.basis = geometry, basis
        self._taps = (geometry.kernel_size,) * geometry.dimensions
        # A convolution can add zeros itself, as many at each end. All else is added first.
        self._pads_first = geometry.padding_mode != "zeros" or geometry.before != geometry.after
        self._padding = (0,) * geometry.dimensions if self._pads_first else geometry.before

    @abstractmethod
    def operand(self, layer: Layer, weights: Tensor) -> Tensor: ...

    @abstractmethod
    def convolve(self, x: Tensor, operand: Tensor, bias: Tensor | None) -> Tensor: ...

    def _padded(self, x: Tensor) -> Tensor:
        mode = self.geometry.padding_mode
        return F.pad(x, self.geometry.margins, "constant" if mode == "zeros" else mode)


class Dense(Algorithm):
    """torch's convolution, with the whole filter."""

    def operand(self, layer: Layer, weights: Tensor) -> Tensor:
        kernel = self.oriented(self.basis.filter(layer, weights))
        return kernel.view(kernel.shape[0], kernel.shape[1], *self._taps)

    def oriented(self, kernel: Tensor) -> Tensor:
        """From the basis's order of the channel axes to torch's, or back."""
        if self.geometry.output_padding is None:
            return kernel
        return kernel.unflatten(0, (self.geometry.groups, -1)).transpose(1, 2).flatten(0, 1)

    def convolve(self, x: Tensor, operand: Tensor, bias: Tensor | None) -> Tensor:
        g = self.geometry
        if not g.stride:
            return F.linear(x, operand, bias)
        if g.output_padding is not None:
            extra = g.output_padding
            return F.conv_transpose2d(
                x, operand, bias, g.stride, g.before, extra, g.groups, g.dilation
            )
        if self._pads_first:
            x = self._padded(x)
        return F.conv2d(x, operand, bias, g.stride, self._padding, g.dilation, g.groups)

    @torch.no_grad()
    def module(self, kernel: Tensor, bias: Tensor | None) -> torch.nn.Module:
        """A torch module that convolves like this, with its own storage."""
        g = self.geometry
        sizes = kernel.shape[1] * g.groups, kernel.shape[0]
        options = {"bias": bias is not None, "device": kernel.device, "dtype": kernel.dtype}
        cls: type[torch.nn.Module] = torch.nn.Linear
        if g.stride:
            options |= {"kernel_size": g.kernel_size, "stride": g.stride, "groups": g.groups}
            options |= {
                "dilation": g.dilation,
                "padding": g.before if g.before == g.after else "same",
            }
            cls, options["padding_mode"] = torch.nn.Conv2d, g.padding_mode
        if g.output_padding is not None:
            cls, sizes, options["output_padding"] = (
                torch.nn.ConvTranspose2d,
                sizes[::-1],
                g.output_padding,
            )
        plain = torch.nn.utils.skip_init(cls, *sizes, **options)
        plain.load_state_dict({"weight": kernel} | ({} if bias is None else {"bias": bias}))
        return plain.eval()


class Fourier(Algorithm):
    """The Fourier convolution, which needs a quarter or an eighth of the filter's rows."""

    def __init__(self, geometry: Geometry, basis: Basis, group: PlanarGroup) -> None:
        super().__init__(geometry, basis)
        symmetries = [h for h in map(group.find, GRID_SYMMETRIES) if h is not None]
        elements = group.product[symmetries][:, group.cosets]
        in_table, out_table = (
            side[0].channels[:, elements].swapaxes(0, 1).reshape(len(elements), -1)
            for side in (basis.sources, basis.targets)
        )
        self.plan = FourierPlan(in_table, out_table, geometry.kernel_size)

    @staticmethod
    def or_reason(geometry: Geometry, basis: Basis) -> "Fourier | str":
        """The algorithm for a layer, or why the layer can never run it."""
        if geometry.dimensions != 2:
            return "it is not a planar convolution"
        if geometry.output_padding is not None:
            return "it is transposed"
        if geometry.groups != 1:
            return f"it has groups={geometry.groups}"
        if geometry.dilation != 1:
            return f"it has dilation={geometry.dilation}"
        if basis.group is None or basis.group.is_continuous or basis.group.rotations % 4:
            return "the group is not C_N or D_N with N a multiple of 4"
        if not all(fields.kind.is_regular for fields in basis.sources + basis.targets):
            return "not all of its fields are regular"
        reason = geometry_obstacle(geometry.kernel_size, geometry.stride)
        return reason or Fourier(geometry, basis, basis.group)

    def operand(self, layer: Layer, weights: Tensor) -> Tensor:
        return self.basis.coset_rows(layer, weights).unflatten(2, self._taps)

    def convolve(self, x: Tensor, operand: Tensor, bias: Tensor | None) -> Tensor:
        if self._pads_first:
            x = self._padded(x)
        return fourier_conv2d(x, operand, bias, self.plan, self.geometry.stride, self._padding)
