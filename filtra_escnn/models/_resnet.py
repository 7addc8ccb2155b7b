"""The ResNet of He et al. (2016), on regular fields and with `Downsample` in place of strides."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import Sequential

from .._hosts.geometric import owner
from .._hosts.protocols import FieldType, GeometricTensor, Space
from ..nn import Downsample
from ..nn._convolution import convolution
from ._parts import checked_images, hidden_types, outer_type, regular, unit

CHANNELS = 64, 128, 256, 512  # Of each stage.
# depth → the blocks of each stage
DEPTHS = {
    10: (1, 1, 1, 1),
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
}
BOTTLENECK = 4  # From depth 50, a block's output is this many times as wide as its inside.


def resnet(
    gspace: Space,
    inputs: int | FieldType,
    outputs: int | FieldType | None,
    depth: int = 18,
    width: float = 1.0,
    small_images: bool = False,
) -> "ResNet":
    """Build a ResNet that gives one row of outputs for each image or volume.

    Its convolutions follow `use_basis`. Outside a block they are "filtra-smooth".

    Args:
        gspace: of escnn or e2cnn, with a finite group, in two or three dimensions.
        inputs: the number of scalar channels, or a `FieldType`.
        outputs: the number of invariant outputs, such as class scores, or a `FieldType`. With None
            the model has no head, and returns its `features`.
        depth: 10, 18, 34, 50 or 101.
        width: a factor on an ordinary ResNet's channels. They are rounded to whole regular fields.
        small_images: whether the stem keeps the image's size, for sides of up to about 64 pixels.
            Otherwise it halves each side twice.

    >>> import torch
    >>> from escnn import gspaces
    >>> from filtra_escnn import models
    >>> model = models.resnet(gspaces.rot2dOnR2(8), 3, 10, depth=10, width=0.25)
    >>> images = torch.randn(2, 3, 64, 97)
    >>> model(images).shape
    torch.Size([2, 10])
    >>> [tuple(stage.shape[1:]) for stage in model.features(images)]
    [(16, 16, 25), (32, 8, 13), (64, 4, 7), (128, 2, 4)]
    """
    if not isinstance(depth, int) or depth not in DEPTHS:
        raise ValueError(f"depth={depth!r} is unknown; use one of {', '.join(map(str, DEPTHS))}")
    in_type = outer_type("inputs", gspace, inputs)
    out_type = None if outputs is None else outer_type("outputs", gspace, outputs)
    return ResNet(in_type, hidden_types(gspace, CHANNELS, width), out_type, depth, small_images)


class Block(torch.nn.Module):
    """Two 3×3 convolutions or, in a bottleneck, one between two 1×1s. The input is added back."""

    def __init__(self, source: FieldType, inside: FieldType, target: FieldType) -> None:
        super().__init__()
        if inside == target:
            self.branch = Sequential(unit(source, inside, 3), unit(inside, target, 3, relu=False))
        else:
            self.branch = Sequential(
                unit(source, inside, 1),
                unit(inside, inside, 3),
                unit(inside, target, 1, relu=False),
            )
        self.skip = torch.nn.Identity() if source == target else unit(source, target, 1, relu=False)
        self.relu = owner(target).nn.ReLU(target, inplace=True)

    def forward(self, x: GeometricTensor) -> GeometricTensor:
        return self.relu(self.branch(x) + self.skip(x))


class ResNet(torch.nn.Module):
    """What `resnet` returns. `in_type`, `out_type` and `feature_types` are its field types."""

    def __init__(
        self,
        in_type: FieldType,
        insides: Sequence[FieldType],
        out_type: FieldType | None,
        depth: int,
        small_images: bool,
    ) -> None:
        super().__init__()
        self.in_type, self.out_type = in_type, out_type
        gspace, last = in_type.gspace, insides[0]
        self._geometric = owner(in_type).nn.GeometricTensor
        self.stem = unit(in_type, last, 5)
        if not small_images:  # The first comes before the norm, as a strided convolution's would.
            self.stem.insert(1, Downsample(last)).append(Downsample(last))

        growth = BOTTLENECK if depth >= 50 else 1
        self.feature_types = [regular(gspace, len(inside) * growth) for inside in insides]
        self.stages = torch.nn.ModuleList()
        for inside, target, blocks in zip(insides, self.feature_types, DEPTHS[depth], strict=True):
            stage = Sequential(Downsample(last)) if self.stages else Sequential()
            for _ in range(blocks):
                stage.append(Block(last, inside, target))
                last = target
            self.stages.append(stage)

        if out_type is not None:
            # A linear map reads only one invariant from each field, so there must be enough fields.
            hidden = regular(gspace, max(len(last), len(out_type)))
            self.widen, self.head = unit(last, hidden, 1), convolution(hidden, out_type)

    def features(self, images: Tensor) -> list[Tensor]:
        """Each stage's output, for a detector. Their fields are those of `feature_types`."""
        x = self.stem(self._geometric(checked_images(images, self.in_type), self.in_type))
        outputs = []
        for stage in self.stages:
            x = stage(x)
            outputs.append(x.tensor)
        return outputs

    def forward(self, images: Tensor) -> Tensor | list[Tensor]:
        features = self.features(images)
        if self.out_type is None:
            return features
        x = self.widen(self._geometric(features[-1], self.feature_types[-1]))
        means = x.tensor.mean(list(range(2, images.ndim)), keepdim=True)
        return self.head(self._geometric(means, x.type)).tensor.flatten(1)
