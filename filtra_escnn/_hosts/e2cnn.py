"""The adapter for e2cnn. Importing it patches e2cnn."""

from collections.abc import Collection

import numpy as np
import torch
from e2cnn import group, gspaces, nn
from e2cnn.nn.modules.r2_conv.basisexpansion import BasisExpansion

from .._math.planar import CONTINUOUS, rotation
from .filtra import FiltraBasisExpansion
from .host import SAMPLED_ANGLES, Generator, Host
from .patches import apply_patches
from .protocols import Space


class E2cnn(Host):
    nn = nn

    def space(self, rotations: int, mirror: bool) -> Space:
        return (
            gspaces.FlipRot2dOnR2(rotations, axis=0.0) if mirror else gspaces.Rot2dOnR2(rotations)
        )

    def generators(self, space: gspaces.GeneralOnR2) -> list[Generator]:
        order, has_mirror = space.fibergroup.order(), hasattr(space, "axis")
        rotations = CONTINUOUS if order < 0 else order // (1 + has_mirror)
        angle = 2 * np.pi / rotations
        step = angle if order < 0 else 1 % rotations
        if not has_mirror:
            return [(step, rotation(angle))]
        mirror = rotation(2 * space.axis) @ np.diag([1.0, -1.0])
        if isinstance(space, gspaces.Flip2dOnR2):
            return [(1, mirror)]
        return [((0, step), rotation(angle)), ((1, 0 * step), mirror)]

    def elements(
        self,
        space: gspaces.GeneralOnR2,
        known: Collection[Space],
        parts: Collection[torch.nn.Module],
    ) -> list[Generator]:
        order, has_mirror = space.fibergroup.order(), hasattr(space, "axis")
        rotations = order // (1 + has_mirror)
        steps = SAMPLED_ANGLES if order < 0 else range(rotations)
        turns = [(n, rotation(n if order < 0 else n * 2 * np.pi / rotations)) for n in steps]
        if not has_mirror:
            return [*turns]
        mirror = self.generators(space)[-1][1]
        if isinstance(space, gspaces.Flip2dOnR2):
            return [(0, np.eye(2)), (1, mirror)]
        return [((f, n), turn @ mirror if f else turn) for f in (0, 1) for n, turn in turns]

    def irrep_id(self, irrep: group.IrreducibleRepresentation) -> tuple[int, ...]:
        names = "flip_frequency", "frequency"
        return tuple(irrep.attributes[name] for name in names if name in irrep.attributes)

    def highest_frequency(self, field: group.Representation) -> int:
        return max(field.group.irreps[name].attributes["frequency"] for name in field.irreps)

    def pair_name(self, pair: tuple[str, str]) -> str:
        return str(pair)

    def rebuild_space(self, space: gspaces.GeneralOnR2) -> tuple[object, ...]:
        rotates = isinstance(space, gspaces.Rot2dOnR2 | gspaces.FlipRot2dOnR2)
        axis = [space.axis] if hasattr(space, "axis") else []
        return type(space), (*[None, None] * rotates, *axis, space.fibergroup)


HOST = E2cnn()
apply_patches(HOST)
BasisExpansion.register(FiltraBasisExpansion)
