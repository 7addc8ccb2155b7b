"""The adapter for escnn. Importing it patches escnn."""

from collections.abc import Collection, Sequence
from typing import cast

import numpy as np
import torch
from escnn import group, gspaces, nn
from escnn.nn.modules.basismanager import BasisManager

from .._math.group import Group
from . import escnn_elements, escnn_groups
from .filtra import FiltraBasisExpansion
from .host import Generator, Host
from .patches import apply_patches
from .protocols import Representation, Space


class Escnn(Host):
    nn = nn
    dimension_attributes = ("d",)

    def space(self, rotations: int, mirror: bool) -> Space:
        return (
            gspaces.flipRot2dOnR2(rotations, axis=0.0) if mirror else gspaces.rot2dOnR2(rotations)
        )

    def is_planar(self, space: Space) -> bool:
        return space.dimensionality in (0, 2) and isinstance(space.fibergroup, escnn_groups.PLANAR)

    def symmetry(self, space: Space) -> tuple[Group, Sequence[object]]:
        return super().symmetry(space) if self.is_planar(space) else escnn_groups.group_of(space)

    def beyond_limits(self, space: Space, fields: Collection[Representation]) -> str | None:
        check = super().beyond_limits if self.is_planar(space) else escnn_groups.refusal
        return check(space, fields)

    def generators(self, space: gspaces.GSpace) -> list[Generator]:
        elements = escnn_groups.as_planar(space.fibergroup)[1]
        action = space.basespace_action if space.dimensionality else escnn_elements.usual_action
        return [(g, np.asarray(action(g))) for g in elements]

    def elements(
        self, space: Space, known: Collection[Space], parts: Collection[torch.nn.Module]
    ) -> list[Generator]:
        action = escnn_elements.action(space, known, parts)
        return [(g, np.asarray(action(g))) for g in escnn_elements.sampled(space.fibergroup)]

    def element_at(self, space: Space, matrix: np.ndarray) -> object | None:
        return escnn_elements.element_at(space, matrix)

    def irrep_id(self, irrep: group.IrreducibleRepresentation) -> tuple[int, ...]:
        return irrep.id

    def highest_frequency(self, field: Representation) -> int:
        return max(cast(tuple[int, ...], irrep)[-1] for irrep in field.irreps)

    def pair_name(self, pair: tuple[str, str]) -> str:
        return str(tuple(name.replace(".", "^") for name in pair))

    def rebuild_space(self, space: gspaces.GSpace) -> tuple[object, ...]:
        argument = space._sg_id if space.dimensionality else space.fibergroup
        return type(space), (argument,), {"name": space.name}


HOST = Escnn()
apply_patches(HOST)
BasisManager.register(FiltraBasisExpansion)
