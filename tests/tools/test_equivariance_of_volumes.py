"""The measurement and its diagnosis in three dimensions, and with no base space."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from escnn import group, gspaces, nn
from steps import Steps, facts
from support import run

from filtra_escnn import assert_equivariant, equivariance_error

# Each gspace, its elements but the identity, and how many of those are on the grid.
SPACES = {
    "C8": (lambda: gspaces.rot2dOnR3(8), 7, 3),
    "D3": (lambda: gspaces.dihedralOnR3(3), 5, 1),
    "cone": (lambda: gspaces.conicalOnR3(4), 7, 7),
    "cylinder": (gspaces.fullCylindricalOnR3, 31, 15),
    "inversion": (gspaces.invOnR3, 1, 1),
    "octa": (gspaces.octaOnR3, 23, 23),
    "full octa": (gspaces.fullOctaOnR3, 47, 47),
    "ico": (gspaces.icoOnR3, 59, 11),
    "SO3": (gspaces.rot3dOnR3, 31, 23),
    "O3": (gspaces.flipRot3dOnR3, 63, 47),
}


def gradient(x):
    down, across, along = torch.gradient(x, dim=(2, 3, 4))
    return torch.cat([along, -across, -down], dim=1)


def scalars_and_vectors(space):
    return space.type(space.trivial_repr), space.type(space.basespace_action)


def pool(space, *arguments):
    return nn.PointwiseAvgPool3D(space.type(space.trivial_repr), *arguments)


@pytest.mark.parametrize("name", SPACES)
def test_a_gradient_is_a_vector_under_every_group(name):
    make, count, on_grid = SPACES[name]
    types, options = scalars_and_vectors(make()), {"size": (4, 5, 6), "sigma": 4, "samples": 4}
    report = equivariance_error(gradient, *types, **options)
    assert len(report.elements) == count == len({e.name for e in report.elements})
    assert sum(e.on_grid for e in report.elements) == on_grid
    assert report.on_grid < 1e-5 and report.off_grid < 0.03
    wrong = equivariance_error(lambda x: gradient(x).roll(1, 1).abs(), *types, **options)
    assert wrong.on_grid > 0.5


def test_a_stock_layer_and_the_names_of_its_elements():
    space = gspaces.rot3dOnR3()
    layer = nn.R3Conv(space.type(space.trivial_repr), space.type(space.irrep(1)), 3, padding=1)
    report = equivariance_error(layer, size=5)
    assert report.on_grid < 1e-5 < report.off_grid < 0.1
    assert (45, False, False) in [element[:3] for element in report.elements]
    assert "a rotation by 45° about (0, 0, 1)" in [element.name for element in report.elements]


def test_an_even_output_with_another_stride_in_depth():
    scalars, _ = scalars_and_vectors(gspaces.dihedralOnR3(8))
    report = equivariance_error(lambda x: x[:, :, ::3, ::2, ::2], scalars, scalars, size=(4, 7, 7))
    assert max(report.on_grid, report.off_grid) < 1e-5


@pytest.mark.parametrize("name,size", [("SO3", 13), ("C8", (2, 17, 17))])
def test_pooling_over_the_volume_does_not_see_its_corners(name, size):
    scalars, _ = scalars_and_vectors(SPACES[name][0]())
    power = Steps(lambda m, x: x.square().mean(dim=(1, 2, 3, 4)))
    assert equivariance_error(power, scalars, "invariant", size=size).off_grid < 2e-3


@pytest.mark.parametrize(
    "name,stride,size,sizes",
    [
        ("octa", 2, (5, 6, 8), ((5, 5, 7), (5, 7, 9))),
        ("C8", 2, (4, 6, 7), ((4, 5, 7), (4, 7, 7))),
        ("cylinder", (3, 2, 2), (7, 6, 6), ((6, 5, 5), (9, 7, 7))),
        ("cylinder", (3, 2, 2), (7, 5, 5), ((6, 5, 5), (9, 5, 5))),
        ("inversion", 2, 6, ((5, 5, 5), (7, 7, 7))),
    ],
)
def test_the_nearest_sizes_that_work(name, stride, size, sizes):
    space = SPACES[name][0]()
    model = nn.SequentialModule(pool(space, 1), pool(space, 3, stride))
    found = equivariance_error(model, size=size, samples=2).diagnosis
    assert facts(found) == ("1", True, sizes)
    assert f"stride of {stride} is off centre" in found.message and " voxels." in found.message


def test_a_layer_that_is_never_equivariant_is_not_called_off_centre():
    space = gspaces.dihedralOnR3(4)
    # It is wrong only when the depth is flipped.
    culprit = torch.nn.Conv3d(1, 1, (3, 1, 1))
    model = Steps(lambda m, x: run(m.pool, m.culprit(x)), pool=pool(space, 1), culprit=culprit)
    assert facts(equivariance_error(model, size=5).diagnosis) == ("culprit", False, ())


def test_torchs_norm_on_volumes_is_named_before_it_is_trained():
    space = gspaces.rot2dOnR3(4)
    fields = space.type(space.regular_repr)
    with pytest.warns(UserWarning, match="once training moves.*weight"):
        assert_equivariant(torch.nn.BatchNorm3d(4), fields, fields, size=3)


def test_an_image_made_of_a_volume():
    plane, project = gspaces.rot2dOnR2(8), lambda x: x.mean(dim=2)
    volume, image = gspaces.rot2dOnR3(8), plane.type(plane.regular_repr)
    assert_equivariant(project, volume.type(volume.regular_repr), image, size=5, off_grid=1e-5)
    with pytest.raises(ValueError, match="out of its plane"):
        equivariance_error(project, scalars_and_vectors(gspaces.octaOnR3())[0], "invariant", size=3)


def test_a_continuous_group_restricted_to_elements_outside_its_sample():
    _, vectors = scalars_and_vectors(gspaces.rot3dOnR3())
    report = equivariance_error(nn.RestrictionModule(vectors, (False, 5)), size=3)
    assert len(report.elements) == 4 and report.off_grid < 1e-5


def test_a_size_must_fit_the_gspace():
    with pytest.raises(ValueError, match=r"size=\(5, 5\).*\(depth, height, width\)"):
        equivariance_error(pool(gspaces.invOnR3(), 1), size=(5, 5))


@pytest.mark.parametrize(
    "make,count",
    [
        (lambda: group.cyclic_group(3), 2),
        (lambda: group.direct_product(group.cyclic_group(2), group.dihedral_group(3)), 11),
        (group.octa_group, 23),
    ],
)
def test_with_no_base_space_every_element_must_be_exact(make, count):
    space = gspaces.no_base_space(make())
    fields = space.type(space.regular_repr)
    parts = {"relu": nn.ReLU(fields), "culprit": torch.nn.Linear(fields.size, fields.size)}
    report = equivariance_error(parts["relu"])
    assert sum(e.on_grid for e in report.elements) == count and report.on_grid < 1e-5
    broken = Steps(lambda m, x: run(m.relu, m.culprit(run(m.relu, x))), **parts)
    with pytest.raises(AssertionError, match=r"(?s)under (a rotation|the element).*model.culprit"):
        assert_equivariant(broken, off_grid=math.inf)


def test_continuous_groups_with_no_base_space():
    product = group.direct_product(group.so2_group(), group.cyclic_group(2))
    for field in group.o3_group().irrep(1, 1), product.irrep((1,), (1,)):
        fields = gspaces.no_base_space(field.group).type(field)
        assert_equivariant(lambda x: F.normalize(x), fields, fields, off_grid=1e-5)
        report = equivariance_error(lambda x: x**3, fields, fields)
        assert report.on_grid < 1e-5 and report.off_grid > 0.1


@pytest.mark.parametrize("factor", ["subgroup1_id", "subgroup2_id"])
def test_a_product_restricted_to_either_factor(factor):
    product = group.direct_product(group.cyclic_group(2), group.cyclic_group(2))
    fields = gspaces.no_base_space(product).type(product.regular_representation)
    report = equivariance_error(nn.RestrictionModule(fields, getattr(product, factor)))
    assert np.array([element.error for element in report.elements]) < [1e-5]
