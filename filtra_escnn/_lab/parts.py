"""Equivariant and plain building blocks with one interface, so each network is written once."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import torch
from torch import nn

from .._hosts import preferred_host
from .._math.planar import MAX_ROTATIONS

if TYPE_CHECKING:
    from escnn.nn import FieldType, GeometricTensor

Kind: TypeAlias = "int | FieldType"  # For a plain network, a number of channels.
Features: TypeAlias = "torch.Tensor | GeometricTensor"


def parse_group(name: str) -> tuple[int, bool]:
    """The number of rotations, and whether there is a mirror."""
    match = re.fullmatch(r"([CD])(\d+)", name, re.IGNORECASE)
    if match is None or not 3 <= int(match[2]) <= MAX_ROTATIONS:
        raise ValueError(
            f"group={name!r} is unknown; use C3 to C{MAX_ROTATIONS} or D3 to D{MAX_ROTATIONS}"
        )
    return int(match[2]), match[1].upper() == "D"


@dataclass(frozen=True)
class Parts:
    order: int  # The group's.
    step: int  # The channels of one field.
    image: Callable[[int], Kind]
    fields: Callable[[int], Kind]
    vector: Kind
    conv: Callable[..., nn.Module]  # From the two kinds, the kernel size and options.
    norm: Callable[[Kind], nn.Module]
    relu: Callable[[Kind], nn.Module]
    pool: Callable[[Kind], nn.Module]
    chain: Callable[..., nn.Module]
    wrap: Callable[[torch.Tensor, Kind], Features]

    def features(self, channels: float) -> Kind:
        return self.fields(max(1, int(channels / self.step + 0.5)))


def plain_parts(order: int, step: int) -> Parts:
    """torch's modules, with channels kept to a multiple of `step`."""

    def conv(source: int, target: int, size: int, stride: int = 1, bias: bool = True) -> nn.Conv2d:
        layer = nn.Conv2d(source, target, size, stride, size // 2, bias=bias)
        # The scale that the equivariant layers start from.
        nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
        return layer

    return Parts(
        order,
        step,
        image=lambda channels: channels,
        fields=lambda count: count * step,
        vector=2,
        conv=conv,
        norm=nn.BatchNorm2d,
        relu=lambda kind: nn.ReLU(inplace=True),
        pool=lambda kind: nn.MaxPool2d(3, 2, 1),
        chain=nn.Sequential,
        wrap=lambda tensor, kind: tensor,
    )


def equivariant_parts(group: str) -> Parts:
    """The host's modules, on regular fields, in whichever basis is in use."""
    host, (rotations, mirror) = preferred_host(), parse_group(group)
    enn, space = host.nn, host.space(rotations, mirror)
    return Parts(
        order=space.fibergroup.order(),
        step=space.fibergroup.order(),
        image=lambda channels: enn.FieldType(space, [space.trivial_repr] * channels),
        fields=lambda count: enn.FieldType(space, [space.regular_repr] * count),
        vector=enn.FieldType(space, [space.irrep(1, 1) if mirror else space.irrep(1)]),
        conv=lambda a, b, size, **options: enn.R2Conv(a, b, size, padding=size // 2, **options),
        norm=enn.InnerBatchNorm,
        relu=lambda kind: enn.ReLU(kind, inplace=True),
        pool=lambda kind: enn.PointwiseMaxPool(kind, 3, 2, 1),
        chain=enn.SequentialModule,
        wrap=enn.GeometricTensor,
    )
