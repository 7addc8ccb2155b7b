"""Stock layers that a host could not build or load."""

import pytest
import torch
from support import E2CNN, images, run, vector
from torch.testing import assert_close

import filtra_escnn


@pytest.mark.parametrize("group", ["C8", "D4", "D8"])
def test_e2cnn_builds_a_pointwise_layer_into_a_vector_and_a_scalar(group):
    space = E2CNN.space(group)
    target = E2CNN.nn.FieldType(space, [vector(space), space.trivial_repr])
    layer = E2CNN.nn.R2Conv(E2CNN.regular(space, 1), target, 1, recompute=True)
    assert layer.weights.shape == (3,)
    assert filtra_escnn.equivariance_error(layer, size=1, samples=4).off_grid < 1e-5
    assert filtra_escnn.convert(layer, "filtra-full")[1][""] < 1e-6


# As e2cnn 0.2.3 computes them under numpy 1, without this package.
TAPS = {
    "D1": [-0.243939, -0.560475, -0.7274],
    "D4": [-0.13697, -0.400869, -0.026001],
    "O2": [0.002507, -0.127123, 0.0],
}


@pytest.mark.parametrize("group", TAPS)
def test_e2cnn_gives_the_values_that_it_gives_under_numpy_1(group):
    space = E2CNN.space(group)
    fields = E2CNN.frequencies(space, 1, 2) if group == "O2" else E2CNN.regular(space, 1)
    layer = E2CNN.nn.R2Conv(fields, fields, 5, recompute=True)
    layer.weights.data = torch.linspace(-1, 2, layer.weights.numel())
    assert_close(layer.expand_parameters()[0][1, 0, 1, :3], torch.tensor(TAPS[group]))


def test_a_stock_layer_between_interleaved_fields_loads_its_own_checkpoint(host):
    source, target = (host.layer(basis="harmonic") for _ in range(2))
    target.load_state_dict(source.state_dict())
    x = images(source)
    assert torch.equal(run(target, x), run(source, x))
