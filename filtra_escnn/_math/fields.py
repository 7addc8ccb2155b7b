"""Recognising fields by their matrices, and splitting them into irreps in a fixed way.

Nothing here depends on a name, a hash or an eigensolver's signs: the meaning of a weight is the
same on every machine and on both hosts.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .group import Group, Irrep
from .sphere import SphereGroup


class Copy(NamedTuple):
    """One irrep inside a field: ρ(g) @ columns = columns @ ψ(g), and rows @ columns = 1."""

    irrep: Irrep
    columns: np.ndarray
    rows: np.ndarray


@dataclass(frozen=True, eq=False)
class FieldKind:
    """A representation. The regular one has channel g for element g, and no matrices."""

    size: int
    copies: tuple[Copy, ...]
    matrices: np.ndarray | None = None

    @property
    def is_regular(self) -> bool:
        return self.matrices is None

    def at(self, group: Group, elements: np.ndarray) -> np.ndarray:
        """The matrices of some elements."""
        if self.matrices is None:
            return np.eye(self.size)[group.product[elements]].swapaxes(1, 2)
        return self.matrices[elements]

    def split(self, group: Group) -> tuple[Copy, ...]:
        """The copies, each in its irrep's own basis. Only a regular field has other labels."""
        if not self.is_regular:
            return self.copies
        return tuple(
            Copy(irrep, copy.columns @ basis.T, basis @ copy.rows)
            for copy, (irrep, basis) in zip(self.copies, group.labels.values(), strict=True)
        )


class Fields(NamedTuple):
    """All the fields of one kind on one side of a layer."""

    kind: FieldKind
    channels: np.ndarray  # [fields, kind.size]
    positions: np.ndarray  # [fields]: the place in the field type that each came from


def sort_fields(group: Group, field_type: Sequence[np.ndarray]) -> list[Fields]:
    """Sort fields, each given by its generators' matrices, into kinds, in order of appearance."""
    known: dict[int, tuple[FieldKind, np.ndarray]] = {}
    channels: dict[FieldKind, list[np.ndarray]] = {}
    positions: dict[FieldKind, list[int]] = {}
    start = 0
    for position, generators in enumerate(field_type):
        if id(generators) not in known:
            orbits = _regular_orbits(group, generators)
            if orbits is None:
                kind = _general_kind(group, generators, list(channels))
                known[id(generators)] = kind, np.arange(kind.size)[None]
            else:
                known[id(generators)] = regular_kind(group), orbits
        kind, local = known[id(generators)]
        channels.setdefault(kind, []).append(start + local)
        positions.setdefault(kind, []).extend([position] * len(local))
        start += local.size
    return [Fields(k, np.concatenate(channels[k]), np.array(positions[k])) for k in channels]


@lru_cache(maxsize=64)
def regular_kind(group: Group) -> FieldKind:
    copies = []
    for label in group.labels:
        first_column = group.irrep(label)[:, :, 0]
        columns = first_column * np.sqrt(first_column.shape[1] / group.order)
        copies.append(Copy(label, columns, columns.T))
    return FieldKind(group.order, tuple(copies))


def _regular_orbits(group: Group, generators: np.ndarray) -> np.ndarray | None:
    """The channels of the regular fields that make up this one, [fields, order], if it is so."""
    size = generators.shape[-1]
    moves = generators.argmax(axis=1)
    permutations = np.eye(size)[moves].swapaxes(1, 2)
    if size % group.order or not np.allclose(generators, permutations, rtol=0, atol=1e-6):
        return None
    images = np.tile(np.arange(size), (group.order, 1))
    for element, place, earlier in group.words:
        images[element] = moves[place][images[earlier]]
    orbits = images[:, np.unique(images.min(axis=0))].T
    return orbits if orbits.size == size else None


def _general_kind(group: Group, generators: np.ndarray, seen: list[FieldKind]) -> FieldKind:
    if np.allclose(generators, np.round(generators), rtol=0, atol=1e-9):
        generators = np.round(generators)
    matrices = group.represent(generators)
    for kind in seen:
        same_size = kind.matrices is not None and kind.matrices.shape == matrices.shape
        if same_size and np.abs(kind.matrices - matrices).max() < 1e-9:
            return kind
    return FieldKind(matrices.shape[-1], find_copies(group, matrices), matrices)


def find_copies(group: Group, matrices: np.ndarray) -> tuple[Copy, ...]:
    """Project the channels, in order, on each irrep, and keep whatever is new."""
    if isinstance(group, SphereGroup):
        return tuple(Copy(irrep, c, c.T) for irrep, c in group.irrep_columns(matrices))
    size = matrices.shape[-1]
    # The inner product that the group preserves: the usual one, if the matrices are orthogonal.
    metric = np.tensordot(matrices, matrices, axes=([0, 1], [0, 1])) / group.order
    copies = []
    unexplained = np.eye(size)
    for irrep in group.irreps_within(matrices):
        irrep_size = group.irrep_size(irrep)
        first_column = group.irrep(irrep)[:, :, 0].T * irrep_size / group.order
        projections = np.tensordot(first_column, matrices, axes=1)
        for channel in range(size):
            columns = (projections @ unexplained[:, channel]).T
            length = np.sqrt(abs(columns[:, 0] @ metric @ columns[:, 0]))
            if length > 1e-3 * np.sqrt(metric[channel, channel]):
                copy = Copy(irrep, columns / length, columns.T @ metric / length)
                unexplained -= copy.columns @ copy.rows
                copies.append(copy)
    return tuple(copies)


def tensor_matrices(group: Group, first: Irrep, second: Irrep) -> np.ndarray:
    """ψ_first ⊗ ψ_second at every element."""
    product = np.einsum("gac,gbd->gabcd", group.irrep(first), group.irrep(second))
    return product.reshape(len(product), product.shape[1] * product.shape[2], -1)


@lru_cache(maxsize=1 << 14)
def tensor_copies(group: Group, first: Irrep, second: Irrep) -> tuple[Copy, ...]:
    return find_copies(group, tensor_matrices(group, first, second))


def irrep_filters(
    group: Group, kernels: np.ndarray, source: np.ndarray, target: np.ndarray
) -> Iterator[tuple[Irrep, np.ndarray]]:
    """Take apart the kernels between two fields, [kernels, out size, in size, taps].

    Each part is some filters that transform by one irrep, [filters, irrep size, taps].
    """
    ins, outs = (find_copies(group, group.represent(generators)) for generators in (source, target))
    for out in outs:
        rows = np.einsum("ac,ecdq->eadq", out.rows, kernels, optimize=True).swapaxes(2, 3)
        for in_ in ins:
            entries = (rows @ in_.columns).swapaxes(2, 3)
            entries = entries.reshape(len(kernels), -1, kernels.shape[3])
            entries = entries[np.abs(entries).max(axis=(1, 2)) > 1e-5]
            for copy in tensor_copies(group, out.irrep, in_.irrep):
                yield copy.irrep, copy.rows @ entries
