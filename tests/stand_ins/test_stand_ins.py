"""The stand-ins for lie-learn and py3nj, and the parts of escnn that rest on them."""

import itertools
import sys

import numpy as np
import pytest
import torch
from escnn import group, gspaces, nn
from lie_learn.representations.SO3.wigner_d import wigner_D_matrix
from py3nj import clebsch_gordan
from scipy.spatial.transform import Rotation
from sympy import Rational
from sympy.physics import wigner

ROTATIONS = [
    *Rotation.from_quat(np.random.default_rng(0).standard_normal((4, 4))),
    Rotation.identity(),
    Rotation.from_euler("Y", np.pi),
]
pytestmark = pytest.mark.filterwarnings("ignore:Gimbal lock")


def slow(case):
    return pytest.param(case, marks=pytest.mark.slow)


def matrix(degree, rotation):
    return wigner_D_matrix(degree, *rotation.as_euler("ZYZ"))


def harmonics(degree, point):
    """The real spherical harmonics of a unit vector, from the textbook's table."""
    x, y, z = point
    table = {
        1: [y, z, x],
        2: [x * y, y * z, (3 * z**2 - 1) / 12**0.5, x * z, (x**2 - y**2) / 2],
        3: [
            y * (3 * x**2 - y**2) * 5**0.5,
            x * y * z * 120**0.5,
            y * (5 * z**2 - 1) * 3**0.5,
            z * (5 * z**2 - 3) * 2**0.5,
            x * (5 * z**2 - 1) * 3**0.5,
            z * (x**2 - y**2) * 30**0.5,
            x * (x**2 - 3 * y**2) * 5**0.5,
        ],
    }
    return np.array(table[degree])


@pytest.mark.parametrize("degree", [0, 1, 2, 5, 30])
def test_wigner_matrices_obey_the_group_law_and_have_the_irreps_character(degree):
    for g, h in itertools.product(ROTATIONS, repeat=2):
        product = matrix(degree, g) @ matrix(degree, h)
        np.testing.assert_allclose(product, matrix(degree, g * h), atol=1e-12)
        np.testing.assert_allclose(product @ product.T, np.eye(2 * degree + 1), atol=1e-12)
        character = np.cos(np.arange(-degree, degree + 1) * (g * h).magnitude()).sum()
        assert np.trace(product) == pytest.approx(character, abs=1e-11)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_wigner_matrices_rotate_the_real_harmonics(degree):
    point = np.array([2, 3, 6]) / 7
    for g in ROTATIONS:
        rotated = harmonics(degree, g.apply(point))
        np.testing.assert_allclose(
            matrix(degree, g) @ harmonics(degree, point), rotated, atol=1e-12
        )


def test_what_the_stand_in_lacks_is_refused():
    with pytest.raises(ValueError, match="only field='real', got 'complex'"):
        wigner_D_matrix(1, 0, 0, 0, field="complex")
    with pytest.raises(ValueError, match="degree must be an integer from 0 up, got 0.5"):
        wigner_D_matrix(0.5, 0, 0, 0)


@pytest.mark.parametrize(
    "statement",
    [
        "import lie_learn.spaces",
        "from lie_learn import spaces",
        "from lie_learn.spaces.S2 import meshgrid",
        "import lie_learn.representations.SO3.irrep_bases",
        "from lie_learn.representations.SO3.wigner_d import wigner_d_matrix",
        "from py3nj import wigner3j",
    ],
)
def test_an_import_that_needs_the_original_says_how_to_get_it(statement):
    with pytest.raises(ImportError, match=r"stand-in for (\S+),.*pip install --upgrade \1$"):
        exec(statement)


def test_other_missing_names_fail_as_usual():
    with pytest.raises(ModuleNotFoundError, match="^No module named 'lie_learner'"):
        exec("import lie_learner")
    assert not any(
        hasattr(sys.modules[f.__module__], "x") for f in (wigner_D_matrix, clebsch_gordan)
    )


@pytest.mark.parametrize(
    "spins", [(0, 0, 0), (1, 1, 2), (2, 2, 2), (4, 3, 5), (2, 2, 6), (8, 6, 4)]
)
def test_clebsch_gordan_coefficients_are_sympys(spins):
    orders = list(itertools.product(*(range(-j, j + 1, 2) for j in spins)))
    expected = [wigner.clebsch_gordan(*(Rational(n, 2) for n in spins + m)) for m in orders]
    actual = clebsch_gordan(*spins, *np.transpose(orders))
    np.testing.assert_allclose(actual, np.array(expected, float), atol=1e-15)


@pytest.mark.parametrize(
    "make", [group.so3_group, group.o3_group, slow(group.octa_group), slow(group.ico_group)]
)
def test_escnns_spatial_groups_have_their_irreps(make):
    spatial = make()
    g, h = spatial.sample(), spatial.sample()
    assert max(irrep.size for irrep in spatial.irreps()) >= 3
    for irrep in spatial.irreps():
        np.testing.assert_allclose(irrep(g) @ irrep(h), irrep(g @ h), atol=1e-6)


@pytest.mark.parametrize("make", [gspaces.rot3dOnR3, gspaces.flipRot3dOnR3, slow(gspaces.octaOnR3)])
def test_an_r3conv_is_equivariant(make):
    space = make()
    fields = nn.FieldType(space, [space.trivial_repr, space.basespace_action])
    layer, x = nn.R3Conv(fields, fields, 3, padding=1), fields(torch.randn(1, 4, 3, 3, 3))
    third = np.full(4, 0.5)  # of a turn about the cube's diagonal
    g = space.fibergroup.element((0, third) if make is gspaces.flipRot3dOnR3 else third, "Q")
    y = layer(x).transform(g).tensor
    assert (y - layer(x).tensor).norm() > 0.1 * y.norm()
    torch.testing.assert_close(layer(x.transform(g)).tensor, y, atol=1e-4, rtol=0)
