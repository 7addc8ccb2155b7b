"""The adapter for escnn. Importing it registers the FILTRA bases."""

from typing import Any

import numpy as np
from escnn import group, gspaces, nn
from escnn.group import _numerical
from escnn.nn.modules.basismanager import BasisManager

from .._basis import FiltraBasisExpansion
from . import pickling
from .host import Host
from .patch import patch


class Escnn(Host):
    nn = nn
    planar_space = gspaces.GSpace2D
    layer_attributes = {"d": 2}

    def space(self, rotations: int, mirror: bool) -> Any:
        return (
            gspaces.flipRot2dOnR2(rotations, axis=0.0) if mirror else gspaces.rot2dOnR2(rotations)
        )

    def generators(self, space: Any) -> list[tuple[Any, np.ndarray]]:
        return [(g, np.asarray(space.basespace_action(g))) for g in space.fibergroup.generators]

    def block_name(self, pair: tuple[str, str]) -> str:
        return f"block_expansion_{(pair[0].replace('.', '^'), pair[1].replace('.', '^'))}"


# Where scikit-learn is installed, as it is with our examples, escnn hands it an np.matrix, which it
# refuses: no harmonic D_N layer can be built. This picks the SVD that escnn uses everywhere else.
_numerical.randomized_svd = None

HOST = Escnn()
patch(HOST)
BasisManager.register(FiltraBasisExpansion)
pickling.register(
    group,
    nn.FieldType,
    irrep_id=lambda irrep: irrep.id,
    spaces={gspaces.GSpace2D: lambda s: (gspaces.GSpace2D, (s._sg_id,), {"name": s.name})},
)
