"""The symmetries of a grid of voxels, and sparse irreps for any group of them."""

import itertools
from collections.abc import Iterator

import numpy as np

from .group import fixed_basis
from .sphere import THIRD_OF_A_TURN

_QUARTER_TURN = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])
_PLANE = np.array([[1, -1, 0] / np.sqrt(2), [1, 1, -2] / np.sqrt(6)])  # Across the diagonal.
_LOPSIDED = np.sqrt([[2, 3, 5], [3, 17, 7], [5, 7, 59]])


def cube_matrices(with_inversion: bool) -> np.ndarray:
    """The identity, the generators, and then the rest."""
    generators = [_QUARTER_TURN, THIRD_OF_A_TURN, -np.eye(3)][: 2 + with_inversion]
    found = [np.eye(3)]
    for earlier in found:
        products = (generator @ earlier for generator in generators)
        found += [new for new in products if not (new == found).all(axis=(1, 2)).any()]
    return np.array(found)


def cube_irreps(matrices: np.ndarray) -> list[np.ndarray]:
    """Those of the group of these matrices. Each is a part of one of the whole cube's ten."""
    mirrors, swaps = (np.linalg.det(m).round()[:, None, None] for m in (matrices, abs(matrices)))
    plain = np.ones_like(swaps), _PLANE @ abs(matrices) @ _PLANE.T, matrices
    by_character: dict[tuple[int, ...], np.ndarray] = {}
    for psi, sign in itertools.product(plain, (1, mirrors, swaps, mirrors * swaps)):
        for part in _parts(psi * sign):
            by_character.setdefault(tuple(np.einsum("gaa->g", part).round()), part)
    return list(by_character.values())


def _parts(psi: np.ndarray) -> Iterator[np.ndarray]:
    """The mean of a matrix with no symmetry has one eigenspace for each."""
    size = psi.shape[1]
    values, vectors = np.linalg.eigh((psi @ _LOPSIDED[:size, :size] @ psi.swapaxes(1, 2)).mean(0))
    for span in np.split(vectors, np.flatnonzero(np.diff(values) > 1e-6) + 1, axis=1):
        basis = fixed_basis(span, np.arange(size))[0]
        yield basis @ psi @ basis.T
