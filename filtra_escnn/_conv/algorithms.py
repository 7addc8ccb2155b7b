"""The ways to convolve. Each asks the basis for the operand that it needs, and applies it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from .._basis.basis import Basis, Layer
from .._fourier import Plan, fourier_conv2d, pack, problem, why_slower
from .._fourier.cpu import RepeatedForward
from .._fourier.rule import AUTOCAST_SPEED, Call
from .geometry import Geometry

Frozen = Callable[[Tensor], Tensor]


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

    def frozen(self, operand: Tensor, bias: Tensor | None) -> Frozen:
        """`convolve` for inference on the CPU, with all that can be done beforehand done."""
        return lambda x: self.convolve(x, operand, bias)

    def _filter(self, layer: Layer, weights: Tensor) -> Tensor:
        kernel = self.oriented(self.basis.filter(layer, weights))
        return kernel.view(kernel.shape[0], kernel.shape[1], *self._taps)

    def oriented(self, kernel: Tensor) -> Tensor:
        """From the basis's order of the channel axes to torch's, or back."""
        if self.geometry.output_padding is None:
            return kernel
        return kernel.unflatten(0, (self.geometry.groups, -1)).transpose(1, 2).flatten(0, 1)

    def _padded(self, x: Tensor) -> Tensor:
        mode = self.geometry.padding_mode
        return F.pad(x, self.geometry.margins, "constant" if mode == "zeros" else mode)


class Dense(Algorithm):
    """torch's convolution, with the whole filter."""

    def operand(self, layer: Layer, weights: Tensor) -> Tensor:
        return self._filter(layer, weights)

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
    """The Fourier convolution, by one plan."""

    def __init__(self, geometry: Geometry, basis: Basis, plan: Plan) -> None:
        super().__init__(geometry, basis)
        self.plan = plan

    def operand(self, layer: Layer, weights: Tensor) -> Tensor:
        if self.plan.whole_filter:
            return self._filter(layer, weights)
        return self.basis.first_rows(layer, weights, self.plan.uses_taps).unflatten(2, self._taps)

    def convolve(
        self, x: Tensor, operand: Tensor, bias: Tensor | None, weights: Tensor | None = None
    ) -> Tensor:
        g = self.geometry
        if self._pads_first:
            x = self._padded(x)
        size = None if g.output_padding is None else g.output_size(x.shape[2:])
        return fourier_conv2d(x, operand, bias, self.plan, g.stride, self._padding, size, weights)

    def frozen(self, operand: Tensor, bias: Tensor | None) -> Frozen:
        g, weights = self.geometry, pack(operand, self.plan)
        convolve = partial(self.convolve, operand=operand, bias=bias, weights=weights)
        if self._pads_first or g.output_padding is not None:
            return convolve
        return RepeatedForward(
            convolve, weights, bias, problem.Geometry(self.plan, g.stride, g.before)
        )

    def why_slower(self, x: Tensor, expands: bool) -> str | None:
        g = self.geometry
        sizes = (x.shape[2], x.shape[3]), g.output_size(x.shape[2:])
        transposed = g.output_padding is not None
        in_size, out_size = sizes[::-1] if transposed else sizes
        speed = AUTOCAST_SPEED if torch.is_autocast_enabled("cpu") else 1
        shapes = x.shape[0], in_size, out_size, g.stride
        layout = bool(problem.is_channels_last(x))
        return why_slower(x, Call(self.plan, *shapes, expands, speed, layout, transposed))
