"""The groups and the modes of volumes."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag, eigh
from scipy.spatial.transform import Rotation

from filtra_escnn._math import volume_modes
from filtra_escnn._math.cube import cube_irreps
from filtra_escnn._math.described_groups import generating, sphere_group
from filtra_escnn._math.fields import find_copies, tensor_matrices
from filtra_escnn._math.grid import covariance, tap_covariance, tap_positions
from filtra_escnn._math.sphere import MAX_DEGREE, wigner


def test_each_subgroup_of_the_cube_gets_all_its_irreps():
    cube, found = sphere_group(True).cube, set()
    for some in itertools.combinations(range(0, 48, 2), 2):
        for last in 0, 1, 3:
            members = np.array([0, *some, last])
            while len(more := np.unique(cube.product[np.ix_(members, members)])) != len(members):
                members = more
            found.add(tuple(more))
    assert {len(members) for members in found} == {2, 3, 4, 6, 8, 12, 16, 24, 48}
    for members in map(np.array, found):
        product, dimensions = np.searchsorted(members, cube.product[np.ix_(members, members)]), 0
        for psi in cube_irreps(cube.matrices[members]):
            assert_allclose(psi[:, None] @ psi, psi[product], atol=1e-14)
            commutant = np.mean(np.einsum("gaa->g", psi) ** 2)
            dimensions += psi.shape[1] ** 2 / commutant
        assert dimensions == pytest.approx(len(members))
        assert len(generating(len(members), product.__getitem__)) <= 4


@pytest.mark.parametrize("first, second", [((1, 1), (0, 2)), ((0, MAX_DEGREE), (1, 2))])
def test_a_product_of_irreps_splits_under_every_rotation(first, second):
    group = sphere_group(True)
    copies = find_copies(group, tensor_matrices(group, first, second))
    degrees = range(abs(first[1] - second[1]), first[1] + second[1] + 1)
    assert [copy.irrep for copy in copies] == [(1, degree) for degree in degrees]
    turn = Rotation.from_rotvec([[0.3, -1.1, 2.0]]).as_matrix()
    product = np.kron(wigner(first[1], turn)[0], wigner(second[1], turn)[0])
    columns = np.hstack([copy.columns for copy in copies])
    expected = block_diag(*(wigner(degree, turn)[0] for degree in degrees))
    assert_allclose(columns.T @ product @ columns, expected, atol=1e-12)


def test_the_purities_are_those_of_a_mean_over_euler_angles():
    cosines, weights = np.polynomial.legendre.leggauss(8)
    around = np.arange(12) * np.pi / 6
    turns = Rotation.from_euler("ZYZ", [*itertools.product(around, np.arccos(cosines), around)])
    turns, weights = turns.as_matrix(), np.tile(np.repeat(weights, 12), 12) / 288
    points = tap_positions(3, 3)
    moved = covariance(points, (points @ turns.swapaxes(1, 2)).reshape(-1, 3)).reshape(27, -1, 27)
    for degree in range(4):
        psi = wigner(degree, turns) * weights[:, None, None]
        mean = np.einsum("gab,xgy->axby", psi, moved, optimize=True).reshape(27 * len(psi[0]), -1)
        slow = eigh(mean, np.kron(np.eye(len(psi[0])), tap_covariance(3, 3)), eigvals_only=True)
        assert_allclose(volume_modes.purities_of(3, degree)[0][-3:], slow[-3:], atol=2e-3)


@pytest.mark.parametrize("size, counts", [(2, [1, 1]), (3, [2, 1, 1]), (5, [3, 2, 2, 1, 1])])
def test_the_modes_depend_on_neither_the_quadrature_nor_the_solver(size, counts, monkeypatch):
    modes, solve = volume_modes.sphere_modes(size), np.linalg.eigh
    assert [len(radii) for _, radii in modes] == counts
    monkeypatch.setattr(volume_modes, "NODES", 97)
    monkeypatch.setattr(np.linalg, "eigh", lambda a: (solve(a)[0][::-1], -solve(a)[1][:, ::-1]))
    for (ours, _), (other, _) in zip(
        modes, volume_modes.sphere_modes.__wrapped__(size), strict=True
    ):
        assert_allclose(ours, other, atol=1e-9)
