"""The adapter for escnn. Importing it patches escnn."""

from typing import cast

import numpy as np
from escnn import group, gspaces, nn
from escnn.nn.modules.basismanager import BasisManager

from .._math.planar import CONTINUOUS, rotation
from .expansion import FiltraBasisExpansion
from .host import Generator, Host
from .patches import apply_patches
from .protocols import HostLayer, Representation, Space


class Escnn(Host):
    nn = nn
    layer_attributes = {"d": 2}

    @property
    def layers(self) -> tuple[type[HostLayer], ...]:
        return *self.convolutions, nn.Linear

    def space(self, rotations: int, mirror: bool) -> Space:
        return (
            gspaces.flipRot2dOnR2(rotations, axis=0.0) if mirror else gspaces.rot2dOnR2(rotations)
        )

    def is_planar(self, space: Space) -> bool:
        planar = group.CyclicGroup, group.DihedralGroup, group.SO2, group.O2
        return space.dimensionality in (0, 2) and isinstance(space.fibergroup, planar)

    def generators(self, space: gspaces.GSpace) -> list[Generator]:
        fibergroup, step = space.fibergroup, 2 * np.pi / CONTINUOUS
        if isinstance(fibergroup, group.SO2):
            elements = [fibergroup.element(step, "radians")]
        elif isinstance(fibergroup, group.O2):
            elements = [fibergroup.element((0, step), "radians"), fibergroup.reflection]
        else:
            elements = fibergroup.generators
        action = space.basespace_action if space.dimensionality else _usual_action
        return [(g, np.asarray(action(g))) for g in elements]

    def irrep_id(self, irrep: group.IrreducibleRepresentation) -> tuple[int, ...]:
        return irrep.id

    def highest_frequency(self, field: Representation) -> int:
        return max(cast(tuple[int, ...], irrep)[-1] for irrep in field.irreps)

    def pair_name(self, pair: tuple[str, str]) -> str:
        return str(tuple(name.replace(".", "^") for name in pair))

    def rebuild_space(self, space: gspaces.GSpace) -> tuple[object, ...]:
        argument = space._sg_id if space.dimensionality else space.fibergroup
        return type(space), (argument,), {"name": space.name}


def _usual_action(element: group.GroupElement) -> np.ndarray:
    """A point has no action of its own, and a layer there is the same under any."""
    *flip, angle = np.atleast_1d(element.to("radians"))
    return rotation(angle) @ np.diag([1.0, -1.0 if any(flip) else 1.0])


HOST = Escnn()
apply_patches(HOST)
BasisManager.register(FiltraBasisExpansion)
