"""What the layer computes."""

import inspect

import escnn.group
import numpy as np
import pytest
import torch
from escnn import nn
from escnn.nn.modules.basismanager import BasisManager
from hypothesis import given, settings
from support import (
    E2CNN,
    ESCNN,
    FILTRA_BASES,
    PIXEL_BASES,
    grid_error,
    images,
    layers,
    relative_gap,
    run,
    vector,
)
from torch.testing import assert_close

import filtra_escnn
from filtra_escnn._math.grid import INTERPOLATIONS


@settings(max_examples=120)
@given(layers())
def test_exact_on_the_grid(layer):
    if layer.bias is not None:
        torch.nn.init.normal_(layer.bias)
    assert grid_error(layer) < 1e-12


@given(layers(sizes=[1]))
def test_pointwise_layers_are_exact_under_every_element(layer):
    report = filtra_escnn.equivariance_error(layer, size=3, samples=4)
    assert max(report.on_grid, report.off_grid) < 1e-12


def test_a_kernel_that_is_not_equivariant_fails_the_checks():
    class Broken(filtra_escnn.R2Conv):
        def expand_parameters(self):
            kernel, bias = super().expand_parameters()
            return kernel.flip(2), bias

    fields = ESCNN.mixed()
    layer = Broken(fields, fields, 3, dtype=torch.float64)
    assert grid_error(layer) > 0.1
    with pytest.raises(AssertionError, match="not equivariant"):
        filtra_escnn.assert_equivariant(layer)
    with pytest.raises(AssertionError, match="not equivariant"):
        layer.check_equivariance(verbose=False)
    assert len(ESCNN.layer("C8").check_equivariance(verbose=False)) == 7


@pytest.mark.parametrize("basis", PIXEL_BASES)
@pytest.mark.parametrize("group", ["C8", "D3"])
def test_each_row_is_the_first_one_transformed(group, basis):
    space = ESCNN.space(group)
    fields = ESCNN.mixed(group) + space.type(space.quotient_repr(2 if group == "C8" else (0, 1)))
    layer = nn.R2Conv(fields, ESCNN.regular(space, 1), 5, basis=basis, dtype=torch.float64)
    kernel = layer.filter.detach().flatten(2).numpy()
    for row, g in zip(kernel, space.fibergroup.elements, strict=True):
        taps = np.arange(25)
        (transform,) = INTERPOLATIONS["kriging"](5, taps, space.basespace_action(g)[None], taps)
        expected = fields.representation(~g).T @ kernel[0] @ transform.T
        np.testing.assert_allclose(row, expected, atol=1e-8)


@pytest.mark.parametrize(
    "group,source,filters",
    [
        ("C8", "trivial", (1, 1)),
        ("C8", "vector", (1, 2)),
        ("C8", "quotient", (4, 4)),
        ("C8", "regular", (5, 8)),
        ("D8", "regular", (10, 16)),
    ],
)
def test_filters_per_pair_of_fields(group, source, filters):
    space = ESCNN.space(group)
    field = {
        "trivial": lambda: space.trivial_repr,
        "vector": lambda: vector(space),
        "quotient": lambda: space.quotient_repr(2),
        "regular": lambda: space.regular_repr,
    }[source]()
    ends = space.type(field), ESCNN.regular(space, 1)
    for basis, count in zip(PIXEL_BASES, filters, strict=True):
        for a, b in ends, ends[::-1]:
            assert nn.R2Conv(a, b, 5, basis=basis).weights.shape == (count * 21,)


@pytest.mark.parametrize("size", [1, 2, 3, 4])
@pytest.mark.parametrize("group", ["C4", "D4"])
def test_the_full_basis_spans_every_equivariant_filter(group, size):
    fields = ESCNN.mixed(group)
    layer = nn.R2Conv(fields, fields, size, basis="filtra-full", dtype=torch.float64)
    basis = torch.func.jacfwd(layer.basisexpansion)(layer.weights.detach()).flatten(0, 2)
    space, dimension = fields.gspace, 0.0
    for g in space.fibergroup.elements:
        points = np.indices((size, size)).reshape(2, -1).T[:, ::-1] * [1, -1]
        points = points - points.mean(axis=0)
        fixed = np.isclose(points @ space.basespace_action(g).T, points).all(axis=1).sum()
        dimension += fixed * np.trace(fields.representation(g)) ** 2 / space.fibergroup.order()
    assert torch.linalg.matrix_rank(basis) == layer.weights.numel() == round(dimension)


def test_a_representation_that_is_not_orthogonal():
    space = ESCNN.space("D4")
    skew = np.eye(4) + np.triu(np.ones((4, 4)))
    field = escnn.group.change_basis(space.quotient_repr((0, 1)), skew, "skewed")
    fields = space.type(field, space.regular_repr)
    layer = nn.R2Conv(fields, fields, 3, basis="filtra", dtype=torch.float64)
    torch.nn.init.normal_(layer.bias)
    assert grid_error(layer) < 1e-12


@pytest.mark.parametrize("size,share", [(3, 1.0), (5, 0.6), (7, 0.6)])
def test_a_fresh_layer_beats_escnn_at_45_degrees(size, share):
    space = ESCNN.space("C8")
    ends = ESCNN.scalars(space, 4), ESCNN.regular(space, 32)
    ours, theirs = (
        filtra_escnn.equivariance_error(nn.R2Conv(*ends, size, basis=basis), size=size + 2).off_grid
        for basis in ("filtra", "harmonic")
    )
    assert ours <= share * theirs


@pytest.mark.parametrize("basis", ["filtra", "filtra-smooth"])
@pytest.mark.parametrize("subgroup", [(0, 4), (1, 4), (None, 4), (0, 1)])
def test_a_restricted_regular_field_is_several_regular_ones(host, subgroup, basis):
    restricted = host.regular(host.space("D8"), 2).restrict(subgroup)
    group = restricted.fibergroup
    plain = host.regular(restricted.gspace, restricted.size // group.order())
    first, second = (host.nn.R2Conv(t, t, 3, basis=basis) for t in (restricted, plain))
    second.weights = first.weights
    order = []
    for channel in range(restricted.size):
        if channel not in order:
            order += [restricted.representation(g)[:, channel].argmax() for g in group.elements]
    assert torch.equal(first.filter[order][:, order], second.filter)


@pytest.mark.parametrize("basis", FILTRA_BASES)
@pytest.mark.parametrize("group", ["C3", "C8", "D4", "D7", "D1", "C1"])
def test_both_hosts_give_the_same_filter(group, basis):
    built = []
    for host in ESCNN, E2CNN:
        space = host.space(group, axis=np.pi / 3)
        fields = [space.trivial_repr, space.regular_repr]
        if int(group[1:]) > 2:
            fields += [vector(space), space.quotient_repr((0, 1) if group[0] == "D" else 1)]
        fields = host.nn.FieldType(space, fields)
        built.append(host.nn.R2Conv(fields, fields, 5, basis=basis, dtype=torch.float64))
    torch.nn.init.normal_(built[0].bias)
    built[1].load_state_dict(built[0].state_dict())
    assert_close(built[0].expand_parameters(), built[1].expand_parameters(), rtol=0, atol=1e-10)


GEOMETRIES = [
    {"stride": 2, "padding": 1},
    {"stride": (1, 2), "padding": (2, 0)},
    {"dilation": 2, "padding": "same"},
    {"kernel_size": 4, "dilation": 2, "padding": "same"},
    {"padding": "same", "padding_mode": "circular"},
    {"padding": "valid", "bias": False},
    {"padding": (1, 2), "padding_mode": "reflect"},
    {"padding": 1, "padding_mode": "replicate"},
    {"groups": 2},
    {"stride": 2, "output_padding": 1, "padding": 1},
    {"stride": (2, 3), "output_padding": (0, 2), "dilation": 2, "groups": 2},
]


@pytest.mark.filterwarnings("ignore:.*off centre")
@pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)
def test_geometry_is_torchs_and_survives_export(host, geometry):
    geometry = {"kernel_size": 3, **geometry}
    transposed = "output_padding" in geometry
    fields = host.mixed() + host.mixed()
    cls = host.nn.R2ConvTransposed if transposed else host.nn.R2Conv
    layer = cls(fields, fields + fields, **geometry, basis="filtra", dtype=torch.float64)
    plain = torch.nn.ConvTranspose2d if transposed else torch.nn.Conv2d
    plain = plain(fields.size, 2 * fields.size, **geometry, dtype=torch.float64)
    if layer.bias is not None:
        torch.nn.init.normal_(layer.bias)
        plain.bias.data.copy_(layer.expanded_bias)
    plain.weight.data.copy_(layer.filter)
    x = torch.randn(2, fields.size, 9, 10, dtype=torch.float64)
    expected = plain(x)
    assert_close(run(layer, x), expected)
    assert layer.evaluate_output_shape(x.shape) == expected.shape

    exported = layer.export()
    assert_close(exported(x), expected)
    exported.weight.data.zero_()
    assert_close(run(layer.eval(), x), expected)


@pytest.mark.parametrize("cls", [nn.R2Conv, nn.R2ConvTransposed])
def test_groups_and_dilation_stay_equivariant(cls):
    fields = ESCNN.mixed("D4") + ESCNN.mixed("D4")
    wider = fields + fields
    layer = cls(fields, wider, 3, groups=2, dilation=2, basis="filtra", dtype=torch.float64)
    assert grid_error(layer) < 1e-12


def test_a_two_by_two_kernel_on_an_image(host):
    space = host.space("C4")
    layer = host.nn.R2Conv(host.scalars(space), host.regular(space, 2), 2, basis="filtra").double()
    assert filtra_escnn.equivariance_error(layer).on_grid < 1e-12


def test_a_pointwise_layer_on_an_image(host):
    space = host.space("C4")
    layer = host.nn.R2Conv(host.scalars(space), host.regular(space, 2), 1, basis="filtra")
    assert run(layer, images(layer)).shape == (2, 8, 7, 7)


@pytest.mark.parametrize("basis", FILTRA_BASES)
def test_first_and_second_derivatives(basis):
    layer = ESCNN.layer("C8", basis, dtype=torch.float64)

    def function(weights, bias, x):
        values = {"weights": weights, "bias": bias}
        return torch.func.functional_call(layer, values, layer.in_type(x)).tensor

    x = images(layer, 3, 1, dtype=torch.float64, requires_grad=True)
    inputs = layer.weights, layer.bias, x
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def test_the_bias_is_the_hosts(host):
    ours, theirs = host.layer("C4"), host.layer("C4", "harmonic")
    assert_close(ours.bias_expansion, theirs.bias_expansion)
    assert [n for n, _ in ours.named_parameters()] == [n for n, _ in theirs.named_parameters()]


def test_the_expansion_is_a_basis_manager():
    layer = ESCNN.layer("D4")
    expansion = layer.basisexpansion
    assert isinstance(expansion, filtra_escnn.FiltraBasisExpansion)
    assert isinstance(expansion, BasisManager)
    described = list(expansion.get_basis_info())
    assert [info["id"] for info in described] == list(range(expansion.dimension()))
    assert described == [expansion.get_element_info(name) for name in expansion.get_basis_names()]
    assert expansion._input_size == expansion._output_size == layer.in_type.size

    for info in described[::37]:
        unit = torch.eye(expansion.dimension())[info["id"]]
        rows, columns, _ = expansion(unit).nonzero().T.numpy()
        ends = layer.in_type.fields_end
        assert set(np.searchsorted(ends, rows, "right")) == {info["out_field_position"]}
        assert set(np.searchsorted(ends, columns, "right")) == {info["in_field_position"]}


def test_the_packages_own_classes():
    fields = ESCNN.mixed()
    for name in "R2Conv", "R2ConvTransposed":
        cls = getattr(filtra_escnn, name)
        layer = cls(fields, fields, 3, 1)
        assert isinstance(layer, getattr(nn, name))
        assert (layer.basis, layer.interpolation, layer.padding) == ("filtra", "kriging", 1)
        assert "basis='filtra'" in repr(layer)
        assert inspect.signature(cls).parameters["basis"].default == "filtra"
        assert (
            "Blocks"
            in type(cls(fields, fields, 3, basis="harmonic", sigma=0.7).basisexpansion).__name__
        )


def test_a_users_subclass(host):
    class Halved(host.nn.R2Conv):
        def __init__(self, fields, **options):
            super().__init__(fields, fields, 3, padding=1, bias=False, **options)

        def forward(self, x):
            return super().forward(x) * 0.5

    layer = Halved(host.mixed(), basis="filtra")
    x = images(layer)
    assert relative_gap(run(layer, x), torch.conv2d(x, layer.filter, padding=1) / 2) < 1e-6
