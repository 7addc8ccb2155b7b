"""Equivariant and plain building blocks with one interface, so each network is written once."""

import re
from typing import Any

import torch
from torch import nn

from .._conv.build import MAX_ROTATIONS
from .._hosts import preferred_host


def parse_group(name: str) -> tuple[int, bool]:
    """The number of rotations, and whether there is a mirror."""
    match = re.fullmatch(r"([CD])(\d+)", name, re.IGNORECASE)
    if match is None or not 3 <= int(match[2]) <= MAX_ROTATIONS:
        raise ValueError(
            f"group={name!r} is unknown; use C3 to C{MAX_ROTATIONS} or D3 to D{MAX_ROTATIONS}"
        )
    return int(match[2]), match[1].upper() == "D"


class PlainParts:
    """torch's modules. A type is a number of channels, kept to a multiple of `step`."""

    def __init__(self, step: int = 1) -> None:
        self.step = step

    def image(self, channels: int) -> Any:
        return channels

    def features(self, channels: float) -> Any:
        return max(1, int(channels / self.step + 0.5)) * self.step

    def vector(self) -> Any:
        return 2

    def conv(self, source: Any, target: Any, size: int, **options: Any) -> nn.Module:
        conv = nn.Conv2d(source, target, size, padding=size // 2, **options)
        # The scale that the equivariant layers start from.
        nn.init.kaiming_normal_(conv.weight, nonlinearity="linear")
        if conv.bias is not None:
            nn.init.zeros_(conv.bias)
        return conv

    def norm(self, kind: Any) -> nn.Module:
        return nn.BatchNorm2d(kind)

    def relu(self, kind: Any) -> nn.Module:
        return nn.ReLU(inplace=True)

    def pool(self, kind: Any) -> nn.Module:
        return nn.MaxPool2d(3, 2, 1)

    def chain(self, *modules: nn.Module) -> nn.Module:
        return nn.Sequential(*modules)

    def field_count(self, kind: Any) -> int:
        return kind

    def wrap(self, tensor: torch.Tensor, kind: Any) -> Any:
        return tensor

    def unwrap(self, features: Any) -> torch.Tensor:
        return features


class EquivariantParts(PlainParts):
    """The host's modules, on regular fields, in whichever basis is in use."""

    def __init__(self, group: str) -> None:
        self.host = preferred_host()
        self.rotations, self.mirror = parse_group(group)
        self.space = self.host.space(self.rotations, self.mirror)
        super().__init__(self.space.fibergroup.order())

    def __deepcopy__(self, memo: dict) -> "EquivariantParts":
        return self

    def image(self, channels: int) -> Any:
        return self.host.nn.FieldType(self.space, [self.space.trivial_repr] * channels)

    def features(self, channels: float) -> Any:
        count = super().features(channels) // self.step
        return self.host.nn.FieldType(self.space, [self.space.regular_repr] * count)

    def vector(self) -> Any:
        irrep = self.space.irrep(1, 1) if self.mirror else self.space.irrep(1)
        return self.host.nn.FieldType(self.space, [irrep])

    def conv(self, source: Any, target: Any, size: int, **options: Any) -> nn.Module:
        return self.host.nn.R2Conv(source, target, size, padding=size // 2, **options)

    def norm(self, kind: Any) -> nn.Module:
        return self.host.nn.InnerBatchNorm(kind)

    def relu(self, kind: Any) -> nn.Module:
        return self.host.nn.ReLU(kind, inplace=True)

    def pool(self, kind: Any) -> nn.Module:
        return self.host.nn.PointwiseMaxPool(kind, 3, 2, 1)

    def chain(self, *modules: nn.Module) -> nn.Module:
        return self.host.nn.SequentialModule(*modules)

    def field_count(self, kind: Any) -> int:
        return len(kind)

    def wrap(self, tensor: torch.Tensor, kind: Any) -> Any:
        return self.host.nn.GeometricTensor(tensor, kind)

    def unwrap(self, features: Any) -> torch.Tensor:
        return features.tensor
