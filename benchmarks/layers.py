"""The single layers that the benchmarks time, each beside the torch layer of its shape."""

from typing import NamedTuple

import torch
from escnn import gspaces, nn


class Case(NamedTuple):
    group: str = "C8"
    channels: int = 256
    size: int = 3
    side: int = 14
    basis: str = "filtra-full"
    batch: int = 32
    fields: str = "regular"  # Or "mixed", with a scalar and a vector; "quotient"; "irreps".
    out_channels: int | None = None
    stride: int = 1
    padding: int | None = None
    dilation: int = 1
    groups: int = 1
    transposed: bool = False
    scalars: str = ""  # "in" or "out": that side has only scalar fields, as an image has.

    def __str__(self) -> str:
        rest = [
            f", {name}={value}"
            for name, value in self._asdict().items()
            if name not in self._fields[:5] and value != self._field_defaults[name]
        ]
        shape = f"{self.channels}, {self.size}×{self.size} on {self.side}²"
        return f"{self.basis} {self.group}, {shape}{''.join(rest)}"

    def field_type(self, channels: int, side: str) -> nn.FieldType:
        rotations, has_mirror = int(self.group[1:]), self.group[0] == "D"
        space = gspaces.rot2dOnR2(rotations)
        if has_mirror:
            space = gspaces.flipRot2dOnR2(rotations) if rotations > 1 else gspaces.flip2dOnR2()
        if side == self.scalars:
            return nn.FieldType(space, [space.trivial_repr] * channels)
        irreps = space.fibergroup.irreps()
        unit = irreps if self.fields == "irreps" else [space.regular_repr]
        if self.fields == "quotient" and rotations > 1:
            unit = [space.quotient_repr((0, 1) if has_mirror else 2)]
        count = max(1, channels // self.groups // sum(field.size for field in unit))
        fields = [field for field in unit for _ in range(count)]
        if self.fields == "mixed":
            fields += [irreps[0], max(irreps, key=lambda irrep: irrep.size)]
        return nn.FieldType(space, fields * self.groups)

    def layer(self, **options: object) -> nn.EquivariantModule:
        types = map(
            self.field_type, (self.channels, self.out_channels or self.channels), ("in", "out")
        )
        padding = self.dilation * (self.size // 2) if self.padding is None else self.padding
        return (nn.R2ConvTransposed if self.transposed else nn.R2Conv)(
            *types,
            self.size,
            padding=padding,
            **{"stride": self.stride, "dilation": self.dilation, "groups": self.groups},
            **{"basis": self.basis, "algorithm": "auto", **options},
        )

    def input(self, layer: nn.EquivariantModule) -> torch.Tensor:
        shape = self.batch, layer.in_type.size, self.side, self.side
        return torch.randn(shape, device=layer.weights.device)
