import numpy as np
import pytest
import torch
from support import ESCNN, grid_error, run, vector

import filtra_escnn
from filtra_escnn import assert_equivariant, equivariance_error


class Tensors(torch.nn.Module):
    def __init__(self, module, then=lambda y: y):
        super().__init__()
        self.module, self.then = module, then

    def forward(self, x):
        return self.then(run(self.module, x))


def pointwise(host, group="D8", **options):
    fields = host.mixed(group)
    return host.nn.R2Conv(fields, fields, 1, basis="filtra-full", dtype=torch.float64, **options)


@pytest.mark.parametrize("size", [9, 10, (7, 10)])
def test_an_exact_model_scores_zero_at_every_angle(host, size):
    report = equivariance_error(pointwise(host), size=size)
    assert len(report.elements) == 15 and sum(e.on_grid for e in report.elements) == 7
    assert report.on_grid < 1e-12 and report.off_grid < 1e-12


def test_an_even_output_of_a_strided_layer(host):
    report = equivariance_error(pointwise(host, stride=2), size=11)
    assert report.on_grid < 1e-12 and report.off_grid < 1e-12


def test_an_off_centre_stride_shows(host):
    layer = host.layer(stride=2)
    assert equivariance_error(layer, size=32).on_grid > 0.5
    assert equivariance_error(layer, size=33).on_grid < 1e-6
    with pytest.raises(AssertionError, match="rotation by"):
        assert_equivariant(layer, size=32)
    assert grid_error(ESCNN.layer(stride=2, dtype=torch.float64), size=32) > 1


@pytest.mark.parametrize("size,known", [(3, 0.052), (5, 0.049), (7, 0.035)])
def test_the_harmonic_basis_scores_its_known_errors(size, known):
    space = ESCNN.space("C8")
    layer = ESCNN.nn.R2Conv(ESCNN.scalars(space, 8), ESCNN.regular(space, 32), size)
    for side in size, size + 1, size + 2:
        error = equivariance_error(layer, size=side, samples=256).off_grid
        assert error == pytest.approx(known, rel=0.1)


def test_plain_tensors_need_their_types(host):
    layer = pointwise(host)
    model = Tensors(layer)
    assert equivariance_error(model, layer.in_type, layer.out_type, size=5).off_grid < 1e-12
    scalars = host.scalars(layer.space, layer.out_type.size)
    assert equivariance_error(model, layer.in_type, scalars, size=5).on_grid > 0.5
    with pytest.raises(TypeError, match="in_type=None"):
        equivariance_error(model)
    with pytest.raises(TypeError, match="out_type=None.*'invariant'"):
        equivariance_error(model, layer.in_type)
    with pytest.raises(ValueError, match="out_type has 1 channels"):
        equivariance_error(model, layer.in_type, host.scalars(layer.space))


def test_pooling_over_the_image_does_not_see_its_corners():
    layer = pointwise(ESCNN, bias=False)
    model = Tensors(layer, lambda y: y.square().mean(dim=(1, 2, 3))[:, None])
    report = equivariance_error(model, layer.in_type, "invariant")
    assert report.on_grid < 1e-12 and report.off_grid < 1e-3


def test_a_function_and_the_direction_of_y(host):
    def gradient(x):
        d_row, d_x = torch.gradient(x, dim=(2, 3))
        return torch.cat([d_x, -d_row], dim=1)

    space = host.space("D8", axis=0.0)
    types = host.scalars(space), host.nn.FieldType(space, [vector(space)])
    assert_equivariant(gradient, *types, sigma=4, off_grid=0.02)
    with pytest.raises(AssertionError):
        assert_equivariant(lambda x: gradient(x).flip(1), *types)


def test_after_a_restriction_only_the_subgroup_counts(host):
    layer = pointwise(host)
    model = host.nn.SequentialModule(layer, host.nn.RestrictionModule(layer.out_type, (1, 2)))
    report = equivariance_error(model, size=5)
    assert len(report.elements) == 3 and max(report.on_grid, report.off_grid) < 1e-12


def test_a_continuous_group_is_sampled(host):
    for space in host.rotations(-1, maximum_frequency=4), host.dihedral(-1, maximum_frequency=4):
        report = equivariance_error(host.nn.R2Conv(host.scalars(space), host.scalars(space, 4), 5))
        assert report.on_grid < 1e-5 < report.off_grid < 0.2


def test_the_model_is_left_as_it_was(host):
    fields = host.regular(host.space("C4"), 1)
    model = host.nn.SequentialModule(
        host.nn.R2Conv(fields, fields, 3), host.nn.InnerBatchNorm(fields)
    )
    before = {key: value.clone() for key, value in model.state_dict().items()}
    assert equivariance_error(model) == equivariance_error(model)
    assert model.training
    torch.testing.assert_close(model.state_dict(), before)


def test_nan_is_not_equivariant():
    layer = ESCNN.layer()
    layer.weights.data[0] = np.nan
    with pytest.raises(AssertionError, match="nan"):
        filtra_escnn.assert_equivariant(layer)
