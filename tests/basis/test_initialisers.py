from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from escnn import nn
from hypothesis import given, settings
from support import ESCNN, FILTRA_BASES, PIXEL_BASES, images, layers, run
from torch.testing import assert_close


def field_variances(layer, draw_weights, draws):
    """Each output field's variance for white input, over many draws; 0 if it is out of reach."""
    energy = 0
    for _ in range(draws):
        draw_weights()
        energy += layer.basisexpansion(layer.weights.detach()).square().sum(dim=(1, 2)) / draws
    sizes = [field.size for field in layer.out_type.representations]
    return np.array([float(field.mean()) for field in energy.split(sizes)])


@settings(max_examples=60)
@given(layers())
@pytest.mark.slow
def test_a_fresh_layer_keeps_the_variance(layer):
    variances = field_variances(layer, layer.reset_parameters, 150)
    reached = variances[variances > 0]
    assert len(reached) and reached.min() > 0.5 and reached.max() < 2


@settings(max_examples=60)
@given(layers())
def test_the_hosts_he_initialiser_keeps_the_variance(layer):
    def draw():
        nn.init.generalized_he_init(layer.weights.data, layer.basisexpansion, cache=True)

    variances = field_variances(layer, draw, 150)
    reached = variances[variances > 0]
    assert len(reached) and reached.min() > 0.5 and reached.max() < 2


@pytest.mark.parametrize("stock", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
def test_the_output_has_unit_variance_with_groups(host, transposed, stock):
    fields = host.regular(host.space("C8"), 16)
    cls = host.nn.R2ConvTransposed if transposed else host.nn.R2Conv
    layer = cls(fields, fields, 3, groups=4, basis="filtra", initialize=not stock)
    if stock:
        assert not layer.weights.any()
        host.nn.init.generalized_he_init(layer.weights.data, layer.basisexpansion)
    assert 0.8 < run(layer, images(layer, 12))[..., 3:-3, 3:-3].var() < 1.25


@pytest.mark.parametrize("size", [1, 3, 5])
@pytest.mark.parametrize(
    "group,basis",
    # On the grid, the smooth basis is the full one.
    [*product(["C4", "D4"], PIXEL_BASES), *product(["C7", "C8", "D8"], FILTRA_BASES)],
)
def test_delta_orthonormal(host, group, basis, size):
    fields = host.mixed(group)
    space = fields.gspace
    if group != "C7":
        fields += host.nn.FieldType(space, [space.quotient_repr(2 if "C" in group else (0, 1))])
    for out_type in fields, fields + host.regular(space, 1):
        layer = host.nn.R2Conv(fields, out_type, size, basis=basis)
        host.nn.init.deltaorthonormal_init(layer.weights.data, layer.basisexpansion)
        kernel = layer.filter.detach().clone()
        centre = kernel[:, :, size // 2, size // 2]
        assert_close(centre.T @ centre, torch.eye(fields.size), atol=1e-5, rtol=0)
        centre.zero_()
        assert kernel.abs().max() < 1e-6


@pytest.mark.parametrize("size,length", [(3, 1), (1, 8**0.5)])
def test_delta_orthonormal_on_an_image(size, length):
    space = ESCNN.space("C8")
    layer = nn.R2Conv(ESCNN.scalars(space, 3), ESCNN.regular(space, 4), size, basis="filtra")
    nn.init.deltaorthonormal_init(layer.weights.data, layer.basisexpansion)
    centre = layer.filter[:, :, size // 2, size // 2] / length
    assert_close(centre.T @ centre, torch.eye(3))


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize("group,basis", [*product(["D4", "C7", "C8", "D8"], FILTRA_BASES)])
def test_delta_orthonormal_of_an_even_kernel_keeps_the_variance(host, group, basis, size):
    mixed = host.mixed(group)
    for fields in mixed, host.regular(mixed.gspace, 2):
        layer = host.nn.R2Conv(fields, fields, size, basis=basis)
        draw = partial(host.nn.init.deltaorthonormal_init, layer.weights.data, layer.basisexpansion)
        variances = field_variances(layer, draw, 2)
        assert variances.min() > 0.5 and variances.max() < 2
