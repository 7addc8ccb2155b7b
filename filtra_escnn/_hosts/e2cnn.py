"""The adapter for e2cnn. Importing it registers the FILTRA bases."""

from typing import Any

import numpy as np
from e2cnn import group, gspaces, nn
from e2cnn.nn.modules.r2_conv.basisexpansion import BasisExpansion

from .._basis import FiltraBasisExpansion
from .._math.group import rotation
from . import pickling
from .host import Host
from .patch import patch


class E2cnn(Host):
    nn = nn
    planar_space = gspaces.GeneralOnR2

    def space(self, rotations: int, mirror: bool) -> Any:
        return (
            gspaces.FlipRot2dOnR2(rotations, axis=0.0) if mirror else gspaces.Rot2dOnR2(rotations)
        )

    def generators(self, space: Any) -> list[tuple[Any, np.ndarray]]:
        order = space.fibergroup.order()
        if not hasattr(space, "axis"):
            return [(1, rotation(2 * np.pi / order))] if order > 1 else []
        mirror = rotation(2 * space.axis) @ np.diag([1.0, -1.0])
        if isinstance(space, gspaces.Flip2dOnR2):
            return [(1, mirror)]
        return [((0, 1 % (order // 2)), rotation(4 * np.pi / order)), ((1, 0), mirror)]

    def block_name(self, pair: tuple[str, str]) -> str:
        return f"block_expansion_{pair}"


def _irrep_id(irrep: Any) -> tuple[int, ...]:
    names = "flip_frequency", "frequency"
    return tuple(irrep.attributes[name] for name in names if name in irrep.attributes)


HOST = E2cnn()
patch(HOST)
BasisExpansion.register(FiltraBasisExpansion)
pickling.register(
    group,
    nn.FieldType,
    irrep_id=_irrep_id,
    spaces={
        gspaces.Rot2dOnR2: lambda s: (gspaces.Rot2dOnR2, (None, None, s.fibergroup)),
        gspaces.FlipRot2dOnR2: lambda s: (type(s), (None, None, s.axis, s.fibergroup)),
        gspaces.Flip2dOnR2: lambda s: (gspaces.Flip2dOnR2, (s.axis, s.fibergroup)),
        gspaces.TrivialOnR2: lambda s: (gspaces.TrivialOnR2, (s.fibergroup,)),
    },
)
