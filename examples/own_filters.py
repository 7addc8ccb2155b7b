"""A first layer from your own filters: a bank of Gabor filters, each in eight orientations."""

import math

import torch
from escnn import gspaces, nn

import filtra_escnn


def waves(size, wavelength, angle=0.0, phase=0.0):
    """Stripes that advance at this angle, anticlockwise from the x axis, under a round window."""
    x = torch.arange(size) - (size - 1) / 2
    y = -x[:, None]  # y grows upwards, against the rows.
    along = x * math.cos(angle) + y * math.sin(angle)
    window = torch.exp(-(x**2 + y**2) / (2 * (size / 5) ** 2))
    return window * torch.cos(2 * math.pi * along / wavelength + phase)


# [output fields, input channels, k, k], like the weight of a Conv2d. One orientation is enough.
bank = torch.stack([waves(9, length, phase=p) for length in (4, 6) for p in (0, math.pi / 2)])
bank = bank[:, None]

space = gspaces.rot2dOnR2(8)
image, features = space.type(space.trivial_repr), space.type(*[space.regular_repr] * len(bank))
layer = nn.R2Conv(image, features, 9, basis="filtra-smooth")
print(f"residual {filtra_escnn.set_base_filters(layer, bank):.3f}")
print("base filters:", list(filtra_escnn.base_filters(layer).shape))

# Channel n of a field holds its filter turned by n · 45°, so it picks out stripes at that angle.
for degrees in 0, 45, 90, 135:
    stripes = waves(9, 4, math.radians(degrees))[None, None]
    first_field = layer(image(stripes)).tensor[0, :4].flatten()
    print(f"stripes at {degrees}° excite channel {first_field.argmax()}")
print(filtra_escnn.equivariance_error(layer))
