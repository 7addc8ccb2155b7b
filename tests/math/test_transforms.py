import numpy as np
import pytest
from numpy.testing import assert_allclose

from filtra_escnn._math.grid import INTERPOLATIONS, tap_positions
from filtra_escnn._math.pixels import PixelFilters
from filtra_escnn._math.planar import PlanarGroup, rotation


def transform(interpolation, size, g):
    taps = np.arange(size * size)
    return INTERPOLATIONS[interpolation](size, taps, g[None], taps)[0]


@pytest.mark.parametrize("rotations,counts", [(4, [9, 25, 49]), (8, [9, 21, 37])])
def test_taps_that_stay_inside(rotations, counts):
    group = PlanarGroup(rotations)
    assert [len(PixelFilters(group, k, "kriging").taps) for k in (3, 5, 7)] == counts


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize("group", [PlanarGroup(12), PlanarGroup(8, 0.3), PlanarGroup(8, 0.0)])
@pytest.mark.parametrize("size", [4, 5])
def test_factors_match_interpolating_for_each_element(group, size, interpolation):
    transforms = PixelFilters(group, size, interpolation)
    factored = transforms.per_coset.reshape(-1, len(transforms.taps))[transforms.sources]
    direct = INTERPOLATIONS[interpolation](size, transforms.taps, group.matrices, transforms.taps)
    assert_allclose(factored, direct, atol=1e-8)


def test_kriging_solves_its_normal_equations():
    def c(r):
        z = 5**0.5 * r / 3
        return (1 + z + z**2 / 3) * np.exp(-z)

    points, g = tap_positions(3, 2), rotation(0.4)
    plain, turned = (
        np.array([[c(np.linalg.norm(x - m @ y)) for y in points] for x in points])
        for m in (np.eye(2), g)
    )
    assert_allclose(plain @ transform("kriging", 3, g), turned, atol=1e-12)


@pytest.mark.parametrize("interpolation,degree", [("bilinear", 1), ("bicubic", 2)])
def test_polynomials_rotate_exactly_away_from_the_edge(interpolation, degree):
    points, g = tap_positions(9, 2), rotation(0.4)
    inner = np.linalg.norm(points, axis=1) <= 2.5
    rotated = transform(interpolation, 9, g) @ (points @ [1, 2]) ** degree
    assert_allclose(rotated[inner], ((points @ g @ [1, 2]) ** degree)[inner], atol=1e-12)


def test_nearest_splits_a_tie():
    # Under 60°, the tap at (1, 0) comes from (0.5, −0.87): between two taps of the bottom row.
    assert transform("nearest", 3, rotation(np.pi / 3))[5].tolist() == [
        0,
        0,
        0,
        0,
        0,
        0,
        0,
        0.5,
        0.5,
    ]
