"""The ordinary convolution with a layer's whole filter, as a call or as a torch module."""

from typing import Any

import torch
import torch.nn.functional as F

from .geometry import geometry_of, is_transposed, margins


def padded(layer: Any, x: torch.Tensor) -> tuple[torch.Tensor, tuple[int, int]]:
    """Apply the padding that a convolution cannot, and return the zero padding that is left."""
    left, right, top, bottom = margins(layer)
    if layer.padding_mode != "zeros":
        return F.pad(x, (left, right, top, bottom), layer.padding_mode), (0, 0)
    if left != right:
        x = F.pad(x, (0, right - left, 0, bottom - top))
    return x, (top, left)


def dense_convolution(
    layer: Any, x: torch.Tensor, kernel: torch.Tensor, bias: torch.Tensor | None
) -> torch.Tensor:
    if is_transposed(layer):
        padding, extra = layer.padding, layer.output_padding
        return F.conv_transpose2d(
            x, kernel, bias, layer.stride, padding, extra, layer.groups, layer.dilation
        )
    x, padding = padded(layer, x)
    return F.conv2d(x, kernel, bias, layer.stride, padding, layer.dilation, layer.groups)


@torch.no_grad()
def torch_convolution(layer: Any) -> torch.nn.Module:
    """A `Conv2d` or `ConvTranspose2d` with the layer's outputs and its own storage."""
    kernel, bias = layer.expand_parameters()
    plain = torch.nn.utils.skip_init(
        torch.nn.ConvTranspose2d if is_transposed(layer) else torch.nn.Conv2d,
        layer.in_type.size,
        layer.out_type.size,
        bias=bias is not None,
        device=kernel.device,
        dtype=kernel.dtype,
        **geometry_of(layer),
    )
    plain.weight.copy_(kernel)
    if bias is not None:
        plain.bias.copy_(bias)
    return plain.eval()
