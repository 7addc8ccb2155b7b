"""A finite group, as data. A continuous one is sampled finely enough to stand for it."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from .grid import maps_grid_to_itself

# (0, k), or (j, k) for a scalar irrep. In the plane, they are the paper's sign and frequency.
Irrep = tuple[int, int]
TRIVIAL = 0, 0
PIVOT_SHARE = 0.45


class Label(NamedTuple):
    """One of the copies of an irrep ψ in the regular field. It transforms by basisᵀ ψ basis."""

    irrep: Irrep
    basis: np.ndarray


class Planar(Protocol):
    """C_N, D_N, SO(2) or O(2), whatever it acts on."""

    rotations: int
    has_mirror: bool

    def irrep_name(self, irrep: Irrep) -> str: ...


class Group:
    """Its elements are numbers, and 0 is the identity.

    Args:
        matrices: the action on the grid, [order, dimensions, dimensions].
        product: product[a, b] is the element a·b.
        generators: the elements at which a field's matrices are given.
        irreps: each real irrep's orthogonal matrices, [order, size, size].
    """

    is_continuous = False
    arguments: tuple[float | str | None, ...] = ()  # What a stored file holds, to make it again.
    planar: Planar | None = None  # The one that has the same elements and irreps, if any.

    def __init__(
        self,
        name: str,
        matrices: np.ndarray,
        product: np.ndarray,
        generators: Sequence[int],
        irreps: Mapping[Irrep, np.ndarray],
    ) -> None:
        self.name, self.matrices, self.product, self.irreps = name, matrices, product, irreps
        self.generators = np.array(generators)
        self.order, self.dimensions = matrices.shape[:2]
        self.inverse = product.argmin(axis=1)
        # The subgroup H that maps the grid to itself, and the first element c of each coset Hc.
        self.on_grid = np.flatnonzero(maps_grid_to_itself(matrices))
        self.cosets = np.unique(product[self.on_grid].min(axis=0))

    def find(self, matrix: np.ndarray) -> int | None:
        """The element that acts on the grid by this matrix, if there is one."""
        found = np.flatnonzero(np.abs(self.matrices - matrix).max(axis=(1, 2)) < 1e-9)
        return int(found[0]) if len(found) else None

    def irrep_size(self, irrep: Irrep) -> int:
        return self.irreps[irrep].shape[1]

    def irrep_name(self, irrep: Irrep) -> str:
        j, k = irrep
        return f"no. {k}" + "'" * j if self.planar is None else self.planar.irrep_name(irrep)

    def irreps_within(self, matrices: np.ndarray) -> list[Irrep]:
        """Those whose character meets that of a representation."""
        overlaps = self._characters @ np.trace(matrices, axis1=1, axis2=2) / self.order
        return [irrep for irrep, share in zip(self.irreps, overlaps, strict=True) if share > 0.25]

    @cached_property
    def _characters(self) -> np.ndarray:
        return np.array([np.trace(psi, axis1=1, axis2=2) for psi in self.irreps.values()])

    def commutant(self, irrep: Irrep) -> np.ndarray:
        """The matrices that commute with an irrep: 1, and i if it is complex, or i, j and k."""
        psi = self.irreps[irrep]
        means = np.tensordot(psi, psi[:, :, 0], axes=(0, 0)).swapaxes(0, 1) / self.order
        found = orthonormal(means.reshape(len(means), -1))[0] * np.sqrt(len(means))
        return found.reshape(-1, *psi.shape[1:]).round(14)

    @cached_property
    def labels(self) -> dict[Irrep, Label]:
        """The regular field's Fourier basis, in order. (j, k) is the j-th copy of (0, k)."""
        labels = {}
        for (j, k), psi in self.irreps.items():
            commutant, units = self.commutant((j, k)), np.eye(psi.shape[1])
            frame = orthonormal(np.concatenate([commutant @ unit for unit in units]))[0].T
            for copy, first in enumerate(range(0, len(units), len(commutant))):
                basis = np.hstack([frame[:, first:], -frame[:, :first]])
                # The first copy's label is the irrep's own, and so must be its matrices.
                labels[j + copy, k] = Label((j, k), basis if copy else units)
        return dict(sorted(labels.items()))

    def irrep(self, label: Irrep) -> np.ndarray:
        """The matrices of an irrep, or of any other of the `labels`."""
        if label in self.irreps:
            return self.irreps[label]
        irrep, basis = self.labels[label]
        return basis.T @ self.irreps[irrep] @ basis

    @cached_property
    def words(self) -> list[tuple[int, int, int]]:
        """Each further element, as (itself, a place in `generators`, an earlier one) = g·h."""
        words, reached = {}, [0]
        for earlier in reached:
            for place, element in enumerate(self.product[self.generators, earlier].tolist()):
                if element and element not in words:
                    words[element] = element, place, earlier
                    reached.append(element)
        return list(words.values())

    def represent(self, generators: np.ndarray) -> np.ndarray:
        """A representation at every element, from its matrices at the generators."""
        matrices = np.tile(np.eye(generators.shape[-1]), (self.order, 1, 1))
        for element, place, earlier in self.words:
            matrices[element] = generators[place] @ matrices[earlier]
        return matrices


def orthonormal(vectors: np.ndarray, least: float = 1e-3) -> tuple[np.ndarray, np.ndarray]:
    """Gram and Schmidt's basis of their span, and the places of the vectors that add to it."""
    span, kept = np.empty((min(vectors.shape), vectors.shape[1])), list[int]()
    for place, vector in enumerate(vectors):
        found = span[: len(kept)]
        rest = vector - found @ vector @ found
        if np.linalg.norm(rest) > least:
            rest -= found @ rest @ found  # Once more, or rounding would build up in large kernels.
            span[len(kept)] = rest / np.linalg.norm(rest)
            kept.append(place)
    return span[: len(kept)], np.array(kept, dtype=np.int64)


def fixed_basis(span: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An orthonormal basis that depends on the span alone, and the coordinate behind each vector.

    Where eigenvalues are close, the eigenvectors mean nothing. Instead, unit coordinates are
    projected in order. One with little left is put off, because it would magnify rounding.
    """
    rest = span[order]
    vectors, pivots = np.empty(span.shape[::-1]), np.empty(span.shape[1], dtype=np.int64)
    for position in range(span.shape[1]):
        lengths = np.sqrt(np.einsum("ij,ij->i", rest, rest))
        pivot = np.argmax(lengths >= PIVOT_SHARE * lengths.max())
        direction = rest[pivot] / lengths[pivot]
        rest -= np.outer(rest @ direction, direction)
        vectors[position], pivots[position] = span @ direction, order[pivot]
    return vectors, pivots


def digest(numbers: np.ndarray, steps: int = 1000) -> str:
    """A short name for them, to 1 / steps."""
    # The odd offset keeps round numbers, which rounding noise could tip, far from a step.
    whole = np.floor(numbers * float(steps) + 0.318).astype("<i8")
    return hashlib.sha256(whole.tobytes()).hexdigest()[:8]


def group_mean(matrices: np.ndarray, tables: np.ndarray) -> np.ndarray:
    """mean_g tables[g] ⊗ matrices[g], as one matrix."""
    total = np.tensordot(tables, matrices / len(matrices), axes=(0, 0)).swapaxes(1, 2)
    return total.reshape(tables.shape[1] * matrices.shape[1], -1)
