"""escnn's groups beyond the plane, as groups of this package.

They are read from the host's products and irreps, never from a change of basis that it has solved
for, since those differ from one process to the next.
"""

import functools
import math
from collections.abc import Iterable

import numpy as np
from escnn import group, gspaces

from .._math.described_groups import (
    MAX_ORDER,
    finite_group,
    generating,
    planar_acting,
    sphere_group,
)
from .._math.group import Group
from .._math.planar import CONTINUOUS, MAX_FREQUENCY, MAX_ROTATIONS, PlanarGroup, planar_group
from .._math.sphere import MAX_DEGREE
from .escnn_elements import element_at

PLANAR = group.CyclicGroup, group.DihedralGroup, group.SO2, group.O2
Elements = list[group.GroupElement]


def group_of(space: gspaces.GSpace) -> tuple[Group, Elements]:
    """The group, and the host's elements that are its generators."""
    fibers = space.fibergroup
    if isinstance(fibers, group.SO3 | group.O3):
        sphere = sphere_group(isinstance(fibers, group.O3))
        return sphere, [element_at(space, sphere.matrices[g]) for g in sphere.generators]
    if isinstance(fibers, PLANAR):
        planar, elements = as_planar(fibers)
        return planar_acting(planar, _action(space, elements)), elements
    if _is_cylinder(fibers):
        planar, elements = as_planar(fibers.G2)
        elements = [*map(fibers.inclusion2, elements), fibers.inclusion1(fibers.G1.element(1))]
        return planar_acting(planar, _action(space, elements), inversion=True), elements
    elements, permutations, irreps = _tables(fibers.identity)
    return finite_group(permutations, irreps, _action(space, elements)), elements


def refusal(space: gspaces.GSpace, fields: Iterable[group.Representation]) -> str | None:
    """Why these fields lie beyond the package's limits."""
    fibers = space.fibergroup
    if (order := fibers.order()) > 0:
        largest = MAX_ROTATIONS if isinstance(fibers, group.CyclicGroup) else MAX_ORDER
        if order > largest:
            return f"the group {fibers.name} has more than {largest} elements"
        if sum(psi.size**2 // psi.sum_of_squares_constituents for psi in fibers.irreps()) != order:
            return f"the group {fibers.name} does not list all its irreps"
        return None
    is_sphere = isinstance(fibers, group.SO3 | group.O3)
    if not (is_sphere or isinstance(fibers, PLANAR) or _is_cylinder(fibers)):
        return f"FILTRA covers no continuous group like {fibers.name}"
    for field in fields:
        frequencies = ((irrep[1] if _is_cylinder(fibers) else irrep)[-1] for irrep in field.irreps)
        if max(frequencies) > (highest := MAX_DEGREE if is_sphere else MAX_FREQUENCY):
            return f"FILTRA covers frequencies up to {highest} under {fibers.name}"
        change = np.asarray(field.change_of_basis)
        if is_sphere and not np.allclose(change.T @ change, np.eye(field.size), rtol=0, atol=1e-9):
            return f"FILTRA covers only orthogonal fields under {fibers.name}, not {field.name}"
    return None


def _is_cylinder(fibers: group.Group) -> bool:
    """Whether it is C2 times SO(2) or O(2)."""
    return (
        isinstance(fibers, group.DirectProductGroup)
        and group.cyclic_group(2) == fibers.G1
        and isinstance(fibers.G2, group.SO2 | group.O2)
    )


def as_planar(fibers: group.Group) -> tuple[PlanarGroup, Elements]:
    """With the host's smallest rotation, and its mirror if it has one."""
    has_mirror = isinstance(fibers, group.DihedralGroup | group.O2)
    rotations = CONTINUOUS if fibers.order() < 0 else fibers.order() // (1 + has_mirror)
    step = 2 * math.pi / rotations * (rotations > 1)
    values = [(0, step), (1, 0.0)] if has_mirror else [step]
    elements = [fibers.element(value, "radians") for value in values]
    return planar_group(rotations, 0.0 if has_mirror else None), elements


def _action(space: gspaces.GSpace, elements: Elements) -> np.ndarray:
    if not space.dimensionality:
        return np.empty((len(elements), 0, 0))
    inclusions = map(space._inclusion, elements)
    return np.array(list(map(group.o3_group().standard_representation(), inclusions)))


@functools.lru_cache(maxsize=64)
def _tables(identity: group.GroupElement) -> tuple[Elements, list[np.ndarray], list[np.ndarray]]:
    """A finite group's generators, their permutations, and its irreps at them.

    Element n is the one that takes a regular field's first channel to channel n. escnn's first
    channel need not belong to the identity. Its groups have no hash, so the identity stands in.
    """
    channels = {element: n for n, element in enumerate(identity.group.elements)}
    listed = list(channels)

    def element(n: int) -> group.GroupElement:
        return listed[n] @ ~listed[0]

    def times_each(n: int) -> list[int]:
        return [channels[g] for g in map(element(n).__matmul__, listed)]

    permutations = generating(len(listed), times_each)
    elements = [element(permutation[0]) for permutation in permutations]
    irreps = [np.array(list(map(psi, elements)), dtype=float) for psi in identity.group.irreps()]
    return elements, permutations, irreps
