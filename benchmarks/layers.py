"""The single layers that the benchmarks time, each beside the torch layer of its shape."""

from typing import NamedTuple

import torch
from escnn import gspaces, nn

from filtra_escnn._fourier.problem import CHANNELS_LAST

OF_VOLUMES = {
    "octahedral": gspaces.octaOnR3,
    "cube": gspaces.fullOctaOnR3,
    "icosahedral": gspaces.icoOnR3,
    "SO(3)": gspaces.rot3dOnR3,
}


class Case(NamedTuple):
    group: str = "C8"  # Or a key of OF_VOLUMES.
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
    dimensions: int = 2

    def __str__(self) -> str:
        rest = [
            f", {name}={value}"
            for name, value in self._asdict().items()
            if name not in (*self._fields[:5], "dimensions") and value != self._field_defaults[name]
        ]
        power = {2: "²", 3: "³"}.get(self.dimensions)
        shape = f"{self.channels}, " + (
            f"{self.size}{power} on {self.side}{power}" if power else "linear"
        )
        return f"{self.basis} {self.group}, {shape}{''.join(rest)}"

    def space(self) -> gspaces.GSpace:
        if self.group in OF_VOLUMES:
            return OF_VOLUMES[self.group]()
        rotations, has_mirror = int(self.group[1:]), self.group[0] == "D"
        if self.dimensions == 3:
            return (gspaces.conicalOnR3 if has_mirror else gspaces.rot2dOnR3)(rotations)
        space = gspaces.rot2dOnR2(rotations)
        if has_mirror:
            space = gspaces.flipRot2dOnR2(rotations) if rotations > 1 else gspaces.flip2dOnR2()
        return space if self.dimensions else gspaces.no_base_space(space.fibergroup)

    def field_type(self, channels: int, side: str) -> nn.FieldType:
        space = self.space()
        if side == self.scalars:
            return nn.FieldType(space, [space.trivial_repr] * channels)
        irreps = space.fibergroup.irreps()
        if self.group == "SO(3)":
            irreps = [space.irrep(degree) for degree in range(3)]
        unit = irreps if self.fields == "irreps" else [space.regular_repr]
        if self.fields == "quotient" and self.group not in ("D1", *OF_VOLUMES):
            unit = [space.quotient_repr((0, 1) if self.group[0] == "D" else 2)]
        count = max(1, channels // self.groups // sum(field.size for field in unit))
        fields = [field for field in unit for _ in range(count)]
        if self.fields == "mixed":
            fields += [irreps[0], max(irreps, key=lambda irrep: irrep.size)]
        return nn.FieldType(space, fields * self.groups)

    def layer(self, **options: object) -> nn.EquivariantModule:
        types = map(
            self.field_type, (self.channels, self.out_channels or self.channels), ("in", "out")
        )
        if not self.dimensions:
            return nn.Linear(*types, **{"basis": self.basis, "algorithm": "auto", **options})
        padding = self.dilation * (self.size // 2) if self.padding is None else self.padding
        return getattr(nn, f"R{self.dimensions}Conv" + "Transposed" * self.transposed)(
            *types,
            self.size,
            padding=padding,
            **{"stride": self.stride, "dilation": self.dilation, "groups": self.groups},
            **{"basis": self.basis, "algorithm": "auto", **options},
        )

    def format(self, layout: str) -> torch.memory_format:
        """One of `shared.FORMATS`, in this many dimensions."""
        last = CHANNELS_LAST.get(self.dimensions) if layout == "channels_last" else None
        return last or torch.contiguous_format

    def input(self, layer: nn.EquivariantModule) -> torch.Tensor:
        shape = self.batch, layer.in_type.size, *[self.side] * self.dimensions
        return torch.randn(shape, device=layer.weights.device)
