"""The kernels between a regular field and any other: K[g] = (T_g κ) ρ(g)⁻¹, or its transpose."""

from typing import NamedTuple

import numpy as np

from .fields import FieldKind
from .group import Irrep, PlanarGroup


class Link(NamedTuple):
    """The two copies of irreps that a basis element joins, as the hosts' initialisers see it.

    The two labels are equal only where the element's centre tap is the identity between the copies.
    """

    in_irrep: Irrep
    out_irrep: Irrep
    in_copy: int
    out_copy: int


class Directions(NamedTuple):
    """The directions in the other field along which κ has a free filter."""

    vectors: np.ndarray  # [directions, size of the other field]
    links: list[Link]


def conjugate(irrep: Irrep) -> Irrep:
    return irrep[0], -irrep[1]


def directions(group: PlanarGroup, source: FieldKind, target: FieldKind, full: bool) -> Directions:
    """The directions for a pair of fields, at least one of them regular.

    The paper keeps the first component of each irrep. It has no formula for other fields, which
    get every component in both bases.
    """
    other = source if target.is_regular else target
    full = full or not (other.is_regular or len(other.copies) == 1)
    vectors, links = [], []
    for position, copy in enumerate(other.copies):
        components = copy.rows if target.is_regular else copy.columns.T
        for component, vector in enumerate(components if full else components[:1]):
            j, k = copy.irrep
            # Under D_N a second component meets the regular field's other copy of the irrep.
            # Under C_N there is one copy, which it meets turned by a right angle.
            met = (1 - j, k) if component and group.has_mirror else (j, k)
            ends = [(copy.irrep, position), (met, group.labels.index(met))]
            (in_irrep, in_copy), (out_irrep, out_copy) = ends if target.is_regular else ends[::-1]
            if component and not group.has_mirror:
                in_irrep = conjugate(in_irrep)
            links.append(Link(in_irrep, out_irrep, in_copy, out_copy))
            vectors.append(vector / np.linalg.norm(vector) * np.sqrt(len(components) / group.order))
    return Directions(np.stack(vectors), links)
