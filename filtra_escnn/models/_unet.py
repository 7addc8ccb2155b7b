"""The U-Net of Ronneberger et al. (2015), on regular fields and with centred resampling."""

import itertools

import torch
from torch import Tensor
from torch.nn import ModuleList, Sequential

from .._checks import whole_number
from .._hosts.geometric import owner
from .._hosts.host import convolutions
from .._hosts.protocols import FieldType, Space
from ..nn import Downsample, Upsample
from ..nn._convolution import convolution
from ._parts import checked_images, hidden_types, outer_type, regular, unit

CHANNELS = 64  # Of the finest level. Each further level has twice as many.
MOST_LEVELS = 8


def unet(
    gspace: Space,
    inputs: int | FieldType,
    outputs: int | FieldType,
    width: float = 1.0,
    levels: int = 4,
) -> "UNet":
    """Build a U-Net, whose output has the sides of its input.

    Its convolutions follow `use_basis`. Outside a block they are "filtra-smooth".

    Args:
        gspace: of escnn or e2cnn, with a finite group, in two or three dimensions.
        inputs: the number of scalar channels, or a `FieldType`.
        outputs: likewise, for each pixel of the output.
        width: a factor on an ordinary U-Net's channels, which are 64, 128 and so on. They are
            rounded to whole regular fields.
        levels: the number of resolutions, from 1 to 8.

    >>> import torch
    >>> from escnn import gspaces
    >>> from filtra_escnn import models
    >>> model = models.unet(gspaces.flipRot2dOnR2(4), 3, 2, width=0.125, levels=3)
    >>> model(torch.randn(1, 3, 30, 45)).shape
    torch.Size([1, 2, 30, 45])
    >>> model.margin, model.alignment
    (32, 4)
    """
    if whole_number("levels", levels, 1) > MOST_LEVELS:
        raise ValueError(f"levels={levels} is too many; use {MOST_LEVELS} or fewer")
    in_type, out_type = outer_type("inputs", gspace, inputs), outer_type("outputs", gspace, outputs)
    channels = [CHANNELS * 2**level for level in range(levels)]
    return UNet(in_type, hidden_types(gspace, channels, width), out_type)


class UNet(torch.nn.Module):
    """What `unet` returns. `in_type` and `out_type` are its field types."""

    def __init__(self, in_type: FieldType, levels: list[FieldType], out_type: FieldType) -> None:
        super().__init__()
        self.in_type, self.out_type = in_type, out_type
        self._geometric = owner(in_type).nn.GeometricTensor
        self.stem = Sequential(unit(in_type, levels[0], 3), unit(levels[0], levels[0], 3))
        self.down, self.narrow, self.up, self.merge = (ModuleList() for _ in range(4))
        self._joined_types = [regular(in_type.gspace, 2 * len(fine)) for fine in levels[:-1]]
        for fine, coarse, joined in zip(levels, levels[1:], self._joined_types, strict=False):
            layers = Downsample(fine), unit(fine, coarse, 3), unit(coarse, coarse, 3)
            self.down.append(Sequential(*layers))
            self.narrow.append(convolution(coarse, fine, bias=False))
            self.up.append(Upsample(fine))
            self.merge.append(Sequential(unit(joined, fine, 3), unit(fine, fine, 3)))
        self.head = convolution(levels[0], out_type)

    def forward(self, images: Tensor) -> Tensor:
        x = self.stem(self._geometric(checked_images(images, self.in_type), self.in_type))
        skips = []
        for down in self.down:
            skips.append(x.tensor)
            x = down(x)
        for level in reversed(range(len(skips))):
            x = self.up[level](self.narrow[level](x), skips[level].shape[2:])
            joined = torch.cat([skips.pop(), x.tensor], 1)
            x = self.merge[level](self._geometric(joined, self._joined_types[level]))
        return self.head(x).tensor

    @property
    def alignment(self) -> int:
        """To make a tile, cut a multiple of this many pixels from each end of each side."""
        return 2 ** len(self.down)

    @property
    def margin(self) -> int:
        """A tile's output equals the whole image's, except within this many pixels of a cut."""
        reach = 2  # How far a cut is felt, in the level's own pixels. Two convolutions add 2.
        for _ in self.down:
            reach = reach // 2 + 1 + 2
        for _ in self.up:
            reach = 2 * reach + 1 + 2
        return reach + -reach % self.alignment

    @torch.no_grad()
    def tiled(self, images: Tensor, side: int) -> Tensor:
        """The output in eval mode, made in tiles that each give `side` pixels along each axis."""
        if whole_number("side", side, 1) % self.alignment:
            raise ValueError(f"side={side} misaligns the tiles; use a multiple of {self.alignment}")
        if any(module.training for module in self.modules()):
            raise ValueError("in training, each tile would be normalised alone; call model.eval()")
        if any(getattr(layer, "isotropic", False) for _, layer, _ in convolutions(self)):
            raise ValueError("with isotropic=True, each tile would have its own disk; leave it out")
        batch, _, *sides = checked_images(images, self.in_type).shape
        output = images.new_empty(batch, self.out_type.size, *sides)
        device, margin = next(self.parameters()).device, self.margin
        for corner in itertools.product(*(range(0, length, side) for length in sides)):
            taken, kept, place = ([slice(None)] * 2 for _ in range(3))
            for start, length in zip(corner, sides, strict=True):
                first, last = max(0, start - margin), start + side + margin
                taken.append(slice(first, last + length % self.alignment))
                kept.append(slice(start - first, start - first + side))
                place.append(slice(start, start + side))
            output[tuple(place)] = self(images[tuple(taken)].to(device))[tuple(kept)]
        return output
