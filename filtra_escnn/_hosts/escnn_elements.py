"""The elements of any of escnn's groups, each with a matrix that tells it from the others."""

import itertools
from collections.abc import Callable, Collection

import numpy as np
import torch
from escnn import group, gspaces, nn
from scipy.linalg import block_diag

from .._math.planar import rotation
from .host import SAMPLED_ANGLES

# Off the grid, SO(3) is sampled at these axes and angles, in degrees.
SAMPLED_ROTATIONS = (
    ((1, 0, 0), 45),
    ((0, 1, 0), 45),
    ((0, 0, 1), 45),
    ((1, 1, 0), 90),
    ((1, 1, 1), 60),
    ((1, 2, 3), 30),
    ((3, -1, 2), 110),
    ((-2, 3, 1), 160),
)


def sampled(fibergroup: group.Group) -> list[group.GroupElement]:
    """All the elements of a finite group, and some of a continuous one."""
    if fibergroup.order() > 0:
        return list(fibergroup.elements)
    if isinstance(fibergroup, group.SO2):
        return [fibergroup.element(angle, "radians") for angle in SAMPLED_ANGLES]
    if isinstance(fibergroup, group.O2):
        flipped = itertools.product((0, 1), SAMPLED_ANGLES)
        return [fibergroup.element(g, "radians") for g in flipped]
    if isinstance(fibergroup, group.SO3):
        vectors = (
            np.radians(angle) / np.linalg.norm(x) * np.array(x) for x, angle in SAMPLED_ROTATIONS
        )
        return [*fibergroup.grid("cube"), *(fibergroup.element(x, "EV") for x in vectors)]
    if isinstance(fibergroup, group.O3):
        inverted = itertools.product((0, 1), (g.to("Q") for g in sampled(group.so3_group())))
        return [fibergroup.element(g, "Q") for g in inverted]
    if isinstance(fibergroup, group.DirectProductGroup):
        pairs = itertools.product(sampled(fibergroup.G1), sampled(fibergroup.G2))
        return [fibergroup.pair_elements(*pair) for pair in pairs]
    return [fibergroup.identity, *fibergroup.testing_elements()]


def action(
    space: gspaces.GSpace, known: Collection[gspaces.GSpace], parts: Collection[torch.nn.Module]
) -> Callable[[group.GroupElement], np.ndarray]:
    """On a point, a group acts as in a known gspace, or in the one that it was restricted from."""
    for other in space, *known:
        if other.dimensionality and other.fibergroup == space.fibergroup:
            return other.basespace_action
    for part in parts:
        if isinstance(part, nn.RestrictionModule) and part.out_type.gspace == space:
            whole = action(part.in_type.gspace, known, [p for p in parts if p is not part])
            _, inclusion, _ = part.in_type.gspace.restrict(part._id)
            return lambda element: whole(inclusion(element))
    return usual_action


def usual_action(element: group.GroupElement) -> np.ndarray:
    """A point has no action of its own, and a layer there is the same under any."""
    owner = element.group
    if isinstance(owner, group.CyclicGroup | group.DihedralGroup | group.SO2 | group.O2):
        *flip, angle = np.atleast_1d(element.to("radians"))
        return rotation(angle) @ np.diag([1.0, -1.0 if any(flip) else 1.0])
    if isinstance(owner, group.SO3 | group.Octahedral | group.Icosahedral):
        return element.to("MAT")
    if isinstance(owner, group.O3):
        return owner.standard_representation()(element)
    if isinstance(owner, group.DirectProductGroup):
        return block_diag(*map(usual_action, owner.split_element(element)))
    return block_diag(*(irrep(element) for irrep in owner.irreps()))


def element_at(space: gspaces.GSpace, matrix: np.ndarray) -> group.GroupElement | None:
    """The element of a continuous group of 3-D space that acts by this matrix."""
    if not space.dimensionality and isinstance(space.fibergroup, group.SO3 | group.O3):
        is_proper = isinstance(space.fibergroup, group.SO3)
        space = gspaces.rot3dOnR3() if is_proper else gspaces.flipRot3dOnR3()
    if space.dimensionality != 3 or matrix.shape != (3, 3):
        return None
    sign = np.sign(np.linalg.det(matrix))
    return space._restriction(group.o3_group().element((int(sign < 0), sign * matrix), "MAT"))
