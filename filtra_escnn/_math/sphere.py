"""SO(3) and O(3), which no finite group is fine enough to stand for."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache

import numpy as np
from numpy.polynomial import legendre

from .group import Group, Irrep, fixed_basis

MAX_DEGREE = 8
# Times the degree of any product of two fields, this angle stays below a right one.
SMALL_TURN = math.pi / 40
THIRD_OF_A_TURN = np.roll(np.eye(3), 1, axis=0)  # x → y → z


def harmonics(degree: int, directions: np.ndarray) -> np.ndarray:
    """The real spherical harmonics of the orders -degree to degree, [..., 2·degree + 1].

    Their squares add up to 1. Those of degree 1 are (y, z, x), as in escnn.
    """
    x, y, z = np.moveaxis(directions, -1, 0)
    values, polynomial = np.empty((*z.shape, 2 * degree + 1)), np.eye(degree + 1)[degree]
    values[..., degree] = legendre.legval(z, polynomial)
    for order in range(1, degree + 1):
        polynomial = legendre.legder(polynomial)
        wave = (x + 1j * y) ** order * legendre.legval(z, polynomial)
        wave *= math.sqrt(2 / math.perm(degree + order, 2 * order))
        values[..., degree + order], values[..., degree - order] = wave.real, wave.imag
    return values


def wigner(degree: int, matrices: np.ndarray) -> np.ndarray:
    """The matrices D with harmonics(g·x) = D(g) harmonics(x), for any orthogonal g."""
    points, analysis = _samples(degree)
    return (analysis @ harmonics(degree, points @ matrices.swapaxes(1, 2))).swapaxes(1, 2)


@lru_cache(maxsize=64)
def _samples(degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Points on a spiral, and the matrix from values there to the harmonics' coefficients."""
    steps = np.arange(8 * degree + 4)
    z, angles = (2 * steps + 1) / len(steps) - 1, steps * math.pi * (3 - math.sqrt(5))
    points = np.stack([*np.sqrt(1 - z**2) * [np.cos(angles), np.sin(angles)], z], axis=1)
    return points, np.linalg.pinv(harmonics(degree, points))


class _Irreps(Mapping[Irrep, np.ndarray]):
    """(j, l) has the degree l. In O(3), the inversion acts on it by (-1)ʲ. Each is made on use."""

    def __init__(self, matrices: np.ndarray, parities: int) -> None:
        self._matrices, self._parities = matrices, parities
        self._made: dict[Irrep, np.ndarray] = {}

    def __getitem__(self, irrep: Irrep) -> np.ndarray:
        if irrep not in self._made:
            signs = np.linalg.det(self._matrices).round() ** sum(irrep)
            self._made[irrep] = wigner(irrep[1], self._matrices) * signs[:, None, None]
        return self._made[irrep]

    def __iter__(self) -> Iterator[Irrep]:
        degrees = range(2 * MAX_DEGREE + 1)
        return ((parity, degree) for degree in degrees for parity in range(self._parities))

    def __len__(self) -> int:
        return (2 * MAX_DEGREE + 1) * self._parities


class SphereGroup(Group):
    """Its elements are the cube's symmetries and, last, one small turn about z.

    Those determine a representation. They are not closed, so `product` is the cube's alone, and
    no mean over them is one over the group. Fields must be orthogonal.
    """

    is_continuous = True

    def __init__(self, cube: Group) -> None:
        self.cube, self.has_inversion = cube, cube.order == 48
        cos, sin = math.cos(SMALL_TURN), math.sin(SMALL_TURN)
        matrices = np.concatenate([cube.matrices, [[[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]]])
        super().__init__(
            "O(3)" if self.has_inversion else "SO(3)",
            matrices,
            cube.product,
            [*cube.generators, cube.order],
            _Irreps(matrices, 1 + self.has_inversion),
        )
        self.cosets = np.array([0, cube.order])
        self.words = [*cube.words, (cube.order, len(cube.generators), 0)]

    def irrep_name(self, irrep: Irrep) -> str:
        return "{}, {}".format(*irrep) if self.has_inversion else str(irrep[1])

    def commutant(self, irrep: Irrep) -> np.ndarray:
        return np.eye(2 * irrep[1] + 1)[None]

    def quadrature(
        self, degree: int
    ) -> tuple[np.ndarray, Callable[[np.ndarray, np.ndarray], np.ndarray]]:
        """A mean over Euler's angles that is exact up to a degree.

        It gives each point's weight, and a function that moves a vector to them all, given a
        representation's matrices.
        """
        whole = round(2 * math.pi / SMALL_TURN)
        step = next(n for n in (8, 4, 2, 1) if n * degree < whole or n == 1)
        tilts = range(0, whole // 2 + 1, max(step // 2, 1))
        moments = legendre.legvander(np.cos(np.array(tilts) * SMALL_TURN), len(tilts) - 1).T
        shares = np.linalg.solve(moments, np.eye(len(tilts))[0])
        turns, inversions = range(0, whole, step), 1 + self.has_inversion
        weights = np.tile(np.repeat(shares, len(turns)), inversions * len(turns))

        def orbit(matrices: np.ndarray, vector: np.ndarray) -> np.ndarray:
            third, about_z = matrices[self.find(THIRD_OF_A_TURN)], matrices[-1]
            axes = [(about_z, turns), (third @ about_z @ third.T, tilts), (about_z, turns)]
            if self.has_inversion:
                axes.append((matrices[self.find(-np.eye(3))], range(2)))
            moved = vector[None]
            for turn, powers in axes:
                moved = np.concatenate([moved @ np.linalg.matrix_power(turn.T, n) for n in powers])
            return moved

        return weights / weights.sum(), orbit

    def irrep_columns(self, matrices: np.ndarray) -> Iterator[tuple[Irrep, np.ndarray]]:
        """Each copy of an irrep in a field. It grows from a vector that the turns about z fix."""
        sines, axes = np.linalg.eigh((matrices[-1] - matrices[-1].T) / 2j)
        orders = np.round(np.arcsin(sines) / SMALL_TURN)
        fixed = (axes[:, orders == 0] @ axes[:, orders == 0].conj().T).real
        about_z = ((axes * 1j * orders) @ axes.conj().T).real
        third = matrices[self.find(THIRD_OF_A_TURN)]
        about_x, about_y = third @ about_z @ third.T, third.T @ about_z @ third
        # On those vectors this is 2l(l + 1) + j + 1, and on all others 0.
        one = np.eye(len(fixed))
        inversion = matrices[self.find(-np.eye(3))] if self.has_inversion else one
        labelling = -2 * (about_x @ about_x + about_y @ about_y) + (3 * one - inversion) / 2
        labels, vectors = np.linalg.eigh(fixed @ labelling @ fixed)
        for label in np.unique(labels[labels > 0.5].round()).astype(int).tolist():
            parity, degree = (label - 1) % 2, math.isqrt((label - 1) // 2)
            span = vectors[:, labels.round() == label]
            for wave in fixed_basis(span, np.arange(len(span)))[0]:
                columns = np.empty((len(wave), 2 * degree + 1))
                columns[:, degree] = wave
                for order in range(1, degree + 1):
                    wave = about_y @ wave - 1j * (about_x @ wave)
                    wave *= math.sqrt(2) / np.linalg.norm(wave)
                    columns[:, degree + order], columns[:, degree - order] = wave.real, wave.imag
                yield (parity, degree), columns
