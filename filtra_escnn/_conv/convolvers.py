"""The two ways to convolve. Each asks the basis for the operand that it needs, and applies it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._basis.basis import Expander, Layer, without_autocast
from .._fourier.call import Call
from .._fourier.plan import Plan
from .geometry import Geometry

Expanded = tuple[Tensor, Tensor | None]  # An operand, and a bias for each channel.


class _Torchs(NamedTuple):
    function: Callable[..., Tensor]
    module: type[nn.Module]


# By the number of dimensions, and whether it is transposed.
TORCHS = {
    (0, False): _Torchs(F.linear, nn.Linear),
    (2, False): _Torchs(F.conv2d, nn.Conv2d),
    (2, True): _Torchs(F.conv_transpose2d, nn.ConvTranspose2d),
    (3, False): _Torchs(F.conv3d, nn.Conv3d),
    (3, True): _Torchs(F.conv_transpose3d, nn.ConvTranspose3d),
}


class Convolver(ABC):
    plan: Plan | None = None

    def __init__(self, geometry: Geometry, basis: Expander) -> None:
        self.geometry, self.basis = geometry, basis
        self._taps = (geometry.kernel_size,) * geometry.dimensions
        self._pads_first, self._padding = geometry.pads_first, geometry.inner_padding

    @abstractmethod
    def convolve(
        self, x: Tensor, operand: Tensor, bias: Tensor | None, packed: Tensor | None = None
    ) -> Tensor: ...

    def pack(self, operand: Tensor) -> Tensor | None:
        """What `convolve` would make of the operand at each call, if anything."""
        return None

    def expand(self, layer: Layer) -> Expanded:
        weights, bias = layer.weights, layer.bias
        with without_autocast(weights):
            operand = self.operand(layer, weights)
            return operand, None if bias is None else self.basis.bias(layer, bias)

    def operand(self, layer: Layer, weights: Tensor) -> Tensor:
        """The whole filter, or the rows of it that the plan asks for."""
        if self.plan is None or self.plan.whole_filter:
            kernel = self.oriented(self.basis.filter(layer, weights))
        else:
            kernel = self.basis.first_rows(layer, weights, self.plan.takes_cosets)
        return kernel.view(kernel.shape[0], kernel.shape[1], *self._taps)

    def oriented(self, kernel: Tensor) -> Tensor:
        """From the basis's order of the channel axes to torch's, or back."""
        if self.geometry.output_padding is None:
            return kernel
        return kernel.unflatten(0, (self.geometry.groups, -1)).transpose(1, 2).flatten(0, 1)

    def _padded(self, x: Tensor) -> Tensor:
        mode = self.geometry.padding_mode
        return F.pad(x, self.geometry.margins, "constant" if mode == "zeros" else mode)


class Dense(Convolver):
    """torch's convolution, for any input."""

    def convolve(
        self, x: Tensor, operand: Tensor, bias: Tensor | None, packed: Tensor | None = None
    ) -> Tensor:
        g = self.geometry
        function = TORCHS[len(g.stride), g.output_padding is not None].function
        if not g.stride:
            return function(x, operand, bias)
        if g.output_padding is not None:
            extra = g.output_padding
            return function(x, operand, bias, g.stride, g.before, extra, g.groups, g.dilation)
        if self._pads_first:
            x = self._padded(x)
        return function(x, operand, bias, g.stride, self._padding, g.dilation, g.groups)

    @torch.no_grad()
    def module(self, kernel: Tensor, bias: Tensor | None) -> nn.Module:
        """A torch module that convolves like this, with its own storage."""
        g = self.geometry
        sizes = kernel.shape[1] * g.groups, kernel.shape[0]
        options = {"bias": bias is not None, "device": kernel.device, "dtype": kernel.dtype}
        if g.stride:
            options |= {"kernel_size": g.kernel_size, "stride": g.stride, "groups": g.groups}
            options |= {"dilation": g.dilation, "padding_mode": g.padding_mode}
            options["padding"] = g.before if g.before == g.after else "same"
        if g.output_padding is not None:
            sizes, options["output_padding"] = sizes[::-1], g.output_padding
        cls = TORCHS[g.dimensions, g.output_padding is not None].module
        plain = nn.utils.skip_init(cls, *sizes, **options)
        plain.load_state_dict({"weight": kernel} | ({} if bias is None else {"bias": bias}))
        return plain.eval()


class Fourier(Convolver):
    """The Fourier convolution, for the inputs of one `Call`."""

    def __init__(self, geometry: Geometry, basis: Expander, call: Call) -> None:
        super().__init__(geometry, basis)
        self.plan, self.call = call.problem.plan, call

    def convolve(
        self, x: Tensor, operand: Tensor, bias: Tensor | None, packed: Tensor | None = None
    ) -> Tensor:
        return self.call(self._padded(x) if self._pads_first else x, operand, bias, packed)

    def pack(self, operand: Tensor) -> Tensor | None:
        return self.call.pack(operand)
