"""The modes, and the kernels between irreps, against slow versions of their formulas."""

import itertools

import numpy as np
import pytest
import slow_filters as slow
from numpy.testing import assert_allclose

from filtra_escnn._math.grid import INTERPOLATIONS
from filtra_escnn._math.pixels import PixelFilters
from filtra_escnn._math.planar import CONTINUOUS, PlanarGroup
from filtra_escnn._math.planar_modes import Modes
from filtra_escnn._math.space import SmoothFilters

FINITE = [
    *map(PlanarGroup, (3, 6, 7, 8, 16)),
    PlanarGroup(8, np.pi / 2),
    PlanarGroup(3, 0.0),
]
# No mirror of these is on the grid.
TILTED = [PlanarGroup(1, 0.3), PlanarGroup(4, 0.3)]
SO2, O2 = PlanarGroup(CONTINUOUS), PlanarGroup(CONTINUOUS, 0.3)


def name(value):
    return f"{value.rotations}, {value.mirror_axis}" if isinstance(value, PlanarGroup) else None


def irreps(group, highest=8):
    return [(j, k) for j, k in group.irreps if k <= highest]


def on_entries(group, source, target):
    pairs = zip(group.irrep(target), group.irrep(source), strict=True)
    return np.array([np.kron(out, in_) for out, in_ in pairs])


def kernels_as_rows(space, source, target):
    kernels = space.kernels_at(source, target, np.arange(space.area))
    return np.moveaxis(kernels, 1, 3).reshape(len(kernels), np.prod(kernels.shape[1:]))


@pytest.mark.parametrize("size", [3, 4, 7])
@pytest.mark.parametrize("group", [*FINITE, SO2, O2], ids=name)
def test_the_modes_solve_the_eigenproblem(group, size):
    modes, some = Modes(group, size), slice(None, None, 4 if group.is_continuous else 1)
    for irrep in irreps(group):
        expected = slow.modes(group.matrices[some], group.irrep(irrep)[some], size)
        found = modes.of_irrep(irrep)[0].reshape(-1, expected.shape[1])
        assert len(found) == len(expected)
        assert_allclose(slow.projector(found), slow.projector(expected), atol=1e-6)


@pytest.mark.parametrize("group", TILTED, ids=name)
def test_a_tilted_mirror_has_the_modes_of_every_rotation(group):
    each = [slow.modes(SO2.matrices, SO2.irrep((0, k)), 4).reshape(-1, 16) for k in range(9)]
    span = np.linalg.svd(np.concatenate(each))[2][: len(SmoothFilters(SO2, 4).radii)]
    found = SmoothFilters(group, 4).per_coset[0].T
    assert_allclose(slow.projector(found), slow.projector(span), atol=1e-5)


@pytest.mark.parametrize("rotations,counts", [(8, [6, 17, 33]), (16, [6, 15, 31])])
def test_the_number_of_modes(rotations, counts):
    assert [len(SmoothFilters(PlanarGroup(rotations), k).radii) for k in (3, 5, 7)] == counts


@pytest.mark.parametrize("size", [4, 5])
@pytest.mark.parametrize("group", [*FINITE, *TILTED], ids=name)
def test_the_modes_carry_an_exact_representation(group, size):
    space = SmoothFilters(group, size)
    moved = space.per_coset.reshape(-1, len(space.radii))[space.sources]
    matrices = np.linalg.pinv(moved[0]) @ moved
    assert_allclose(moved[0] @ matrices, moved, atol=1e-10)
    assert_allclose(matrices[:, None] @ matrices, matrices[group.product], atol=1e-9)


@pytest.mark.parametrize("group", [FINITE[1], FINITE[5], SO2, O2], ids=name)
def test_smooth_kernels_are_the_modes_of_the_product(group):
    space, some = SmoothFilters(group, 5), slice(None, None, 4 if group.is_continuous else 1)
    for source, target in itertools.product(irreps(group, 3), repeat=2):
        expected = slow.modes(group.matrices[some], on_entries(group, source, target)[some], 5)
        found = kernels_as_rows(space, source, target)
        assert len(found) == len(expected)
        assert_allclose(slow.projector(found), slow.projector(expected), atol=1e-6)


@pytest.mark.parametrize(
    "size,interpolation", [(3, "kriging"), (4, "bicubic"), (5, "kriging"), (5, "bilinear")]
)
@pytest.mark.parametrize("group", [PlanarGroup(4, 0.0), FINITE[1], FINITE[3], TILTED[1]], ids=name)
def test_pixel_kernels_are_the_repeated_means(group, size, interpolation):
    space = PixelFilters(group, size, interpolation)
    transforms = np.zeros((group.order, size * size, size * size))
    interpolate = INTERPOLATIONS[interpolation]
    transforms[:, :, space.taps] = interpolate(size, space.taps, group.matrices, space.taps)
    for source, target in itertools.product(irreps(group), repeat=2):
        rho = on_entries(group, source, target)
        expected = slow.averaged_kernels(transforms, rho, space.taps, size)
        expected *= group.irrep_size(target) ** 0.5 / np.linalg.norm(expected, axis=1)[:, None]
        assert_allclose(kernels_as_rows(space, source, target), expected, atol=1e-7)
