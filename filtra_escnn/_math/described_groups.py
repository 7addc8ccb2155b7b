"""Every group beyond the plane is made from a description, which stored files hold.

It acts on a volume by 3×3 matrices, or on a point by 0×0 ones.
"""

import functools
import json
from collections.abc import Callable, Sequence
from typing import TypedDict

import numpy as np

from .cube import cube_irreps, cube_matrices
from .grid import maps_grid_to_itself
from .group import Group, Planar, digest
from .planar import PlanarGroup, planar_group
from .sphere import SphereGroup

MAX_ORDER = 256
Matrices = list[list[list[float]]]  # One for each generator.


class GroupDescription(TypedDict, total=False):
    """It has `planar`, or `permutations` and `irreps`, or else it is SO(3) or O(3)."""

    planar: tuple[int, bool]  # The number of rotations, and whether there is a mirror.
    inversion: bool  # Whether one more generator commutes with all, and is its own inverse.
    permutations: list[list[int]]  # Each generator times each element.
    irreps: list[Matrices]
    action: Matrices


def stored_group(*arguments: float | str | None) -> Group:
    """The group that has these `arguments`."""
    if isinstance(arguments[0], str):
        return _described(*arguments)
    return planar_group(*arguments)


def planar_acting(planar: Planar, action: np.ndarray, inversion: bool = False) -> Group:
    """C_N, D_N, SO(2) or O(2), or its product with C2, with these matrices at the generators."""
    shape = planar.rotations, planar.has_mirror
    return _shared(GroupDescription(planar=shape, inversion=inversion, action=_listed(action)))


def finite_group(
    permutations: Sequence[np.ndarray], irreps: Sequence[np.ndarray], action: np.ndarray
) -> Group:
    """From its generators: how they permute the elements, and their matrices."""
    listed = [permutation.tolist() for permutation in permutations]
    return _shared(
        GroupDescription(
            permutations=listed, irreps=list(map(_listed, irreps)), action=_listed(action)
        )
    )


def sphere_group(has_inversion: bool) -> Group:
    return _shared(GroupDescription(inversion=has_inversion))


def generating(order: int, times_each: Callable[[int], Sequence[int]]) -> list[np.ndarray]:
    """The permutations of those elements that the ones before them do not generate."""
    permutations: list[np.ndarray] = []
    reached = [0]
    for element in range(order):
        if element not in reached:
            permutations.append(np.array(times_each(element)))
            reached = list(_rows(permutations))
    return permutations or [np.arange(1)]


def grid_symmetries(group: Group) -> Group:
    """H, as a group of its own."""
    if isinstance(group, PlanarGroup):
        return group.grid_symmetries()
    if isinstance(group, SphereGroup):
        return group.cube
    if group.planar is None:
        return _cube_group(group.matrices[group.on_grid])
    turns, mirrors = np.split(group.on_grid, [(group.on_grid < group.planar.rotations).sum()])
    generators = [turns[1 % len(turns)], *mirrors[:1]]
    planar = planar_group(len(turns), 0.0 if len(mirrors) else None)
    return planar_acting(planar, group.matrices[generators])


def on_a_point(group: Group) -> Group:
    """The group of a linear layer, which moves no pixel."""
    if group.planar is None:
        return group
    return planar_acting(group.planar, np.empty((len(group.generators), 0, 0)))


def _cube_group(matrices: np.ndarray) -> Group:
    def times_each(element: int) -> list[int]:
        products = matrices[element] @ matrices
        return (products[:, None] == matrices).all(axis=(2, 3)).argmax(axis=1).tolist()

    permutations = generating(len(matrices), times_each)
    generators = [permutation[0] for permutation in permutations]
    irreps = [psi[generators] for psi in cube_irreps(matrices)]
    return finite_group(permutations, irreps, matrices[generators])


def _listed(matrices: np.ndarray) -> Matrices:
    is_whole = np.abs(matrices - np.round(matrices)) < 1e-12
    return (np.where(is_whole, np.round(matrices), matrices) + 0.0).tolist()


def _shared(description: GroupDescription) -> Group:
    return _described(json.dumps(description, separators=(",", ":")))


@functools.lru_cache(maxsize=256)
def _described(text: str) -> Group:
    """Layers share the one object, and with it all that is worked out from it."""
    description: GroupDescription = json.loads(text)
    group: Group
    if "planar" in description:
        group = _from_planar(description)
    elif "permutations" in description:
        group = _from_permutations(description)
    else:
        group = SphereGroup(_cube_group(cube_matrices(description["inversion"])))
    group.arguments = (text,)
    return group


def _from_planar(description: GroupDescription) -> Group:
    rotations, has_mirror = description["planar"]
    bare: Group = planar_group(rotations, 0.0 if has_mirror else None)
    planar, name = bare.planar, bare.name.split()[0]
    is_continuous, order = bare.is_continuous, bare.order
    if description["inversion"]:
        product = np.block(
            [[bare.product, bare.product + order], [bare.product + order, bare.product]]
        )
        irreps = {
            (j, 2 * k + is_odd): np.concatenate([psi, -psi if is_odd else psi])
            for (j, k), psi in bare.irreps.items()
            for is_odd in (0, 1)
        }
        planar, name = None, f"C2 x {name}"
        bare = Group(name, np.empty((2 * order, 0, 0)), product, [*bare.generators, order], irreps)
    group = _acting(name, bare, description["action"])
    group.planar, group.is_continuous = planar, is_continuous
    return group


def _from_permutations(description: GroupDescription) -> Group:
    permutations = np.array(description["permutations"])
    rows = _rows(list(permutations))
    product = np.array([rows[element] for element in range(permutations.shape[1])])
    bare = Group("", np.empty((len(product), 0, 0)), product, permutations[:, 0].tolist(), {})
    # Their characters put them in an order of their own, with the trivial one first.
    irreps = sorted(
        (bare.represent(np.array(generators)) for generators in description["irreps"]),
        key=lambda psi: (psi.shape[1], *-np.einsum("gaa->g", psi).round(6)),
    )
    bare.irreps = {(0, k): psi for k, psi in enumerate(irreps)}
    tables = [permutations, *(psi[bare.generators] for psi in irreps)]
    name = f"a group of order {bare.order} #{digest(np.concatenate(tables, axis=None))}"
    return _acting(name, bare, description["action"])


def _rows(permutations: list[np.ndarray]) -> dict[int, np.ndarray]:
    """The product table's row for each element that these generate."""
    rows, reached = {0: np.arange(len(permutations[0]))}, [0]
    for earlier in reached:
        for permutation in permutations:
            if (element := int(permutation[earlier])) not in rows:
                rows[element] = permutation[rows[earlier]]
                reached.append(element)
    return rows


def _acting(name: str, bare: Group, action: Matrices) -> Group:
    dimensions = len(action[0])
    generators = np.reshape(action, (len(bare.generators), dimensions, dimensions))
    matrices = bare.represent(generators)
    on_grid = maps_grid_to_itself(matrices)
    matrices[on_grid] = matrices[on_grid].round()
    if dimensions:
        name += f" on volumes #{digest(generators)}"
    return Group(name, matrices, bare.product, bare.generators.tolist(), bare.irreps)
