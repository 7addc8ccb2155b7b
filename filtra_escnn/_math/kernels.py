"""The kernels between a regular field and any other: K[g] = (T_g κ) ρ(g)⁻¹, or its transpose."""

from typing import NamedTuple

import numpy as np

from .fields import FieldKind
from .group import Group, Irrep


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


def directions(group: Group, source: FieldKind, target: FieldKind, full: bool) -> Directions:
    """The directions for a pair of fields, at least one of them regular.

    The paper keeps the first component of each irrep. It has no formula for other fields, nor
    for other groups than C_N and D_N. Those get every component in both bases.
    """
    other = source if target.is_regular else target
    full = full or group.planar is None or not (other.is_regular or len(other.copies) == 1)
    labels, vectors, links = list(group.labels), [], []
    for position, copy in enumerate(other.copies):
        components = copy.rows if target.is_regular else copy.columns.T
        irrep = group.labels[copy.irrep].irrep
        alike = [label for label in labels if group.labels[label].irrep == irrep]
        for component, vector in enumerate(components if full else components[:1]):
            # A further component meets the regular field's next copy of the irrep. That of a
            # complex irrep meets the same copy, turned by a right angle.
            further, is_turned = divmod(component, len(components) // len(alike))
            met = alike[(alike.index(copy.irrep) + further) % len(alike)]
            ends = [(copy.irrep, position), (met, labels.index(met))]
            (in_irrep, in_copy), (out_irrep, out_copy) = ends if target.is_regular else ends[::-1]
            if is_turned:
                in_irrep = conjugate(in_irrep)
            links.append(Link(in_irrep, out_irrep, in_copy, out_copy))
            vectors.append(vector / np.linalg.norm(vector) * np.sqrt(len(components) / group.order))
    return Directions(np.stack(vectors), links)
