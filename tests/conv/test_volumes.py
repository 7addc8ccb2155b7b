"""`R3Conv` and `R3ConvTransposed`."""

import copy
import pickle

import numpy as np
import pytest
import torch
from escnn import gspaces, nn
from escnn.group import change_basis
from fourier_reference import assert_matches
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Plain, assert_exports_and_compiles, images, relative_gap, run, with_random_bias
from torch.testing import assert_close
from volumes import IRREPS, QUICK, SPACES, elements, marked, mixed, wave_error, with_gradients

import filtra_escnn
from filtra_escnn._math.grid import maps_grid_to_itself

SMOOTH = "filtra-smooth"


def layer_of(name="C8", basis=SMOOTH, cls=nn.R3Conv, size=3, **options):
    return with_random_bias(cls(mixed(name), mixed(name), size, basis=basis, **options))


@pytest.mark.parametrize("name", marked(SPACES))
def test_it_is_exact_on_the_grid_and_close_off_it(name):
    layers = [layer_of(name, size=size, dtype=torch.float64) for size in (3, 4)]
    if name not in IRREPS:
        layers.append(layer_of(name, "filtra", nn.R3ConvTransposed, dtype=torch.float64))
    space = layers[0].space
    for g in elements(space):
        limit = 1e-12 if maps_grid_to_itself(space.basespace_action(g)) else 0.1
        assert max(wave_error(layer, g) for layer in layers) < limit


@pytest.mark.parametrize("name", marked(["cone 4", "octahedral", "whole cube"]))
def test_a_group_on_the_grid_has_every_equivariant_filter(name):
    layer = layer_of(name, "filtra-full", initialize=False)
    # The mean of the character. Of three taps in a row, a turn keeps 3 and a mirror 1.
    counts = []
    for g in layer.space.fibergroup.elements:
        taps = 3 ** np.isclose(np.linalg.eigvals(layer.space.basespace_action(g)), 1).sum()
        counts.append(taps * sum(field.character(g) for field in layer.in_type) ** 2)
    assert layer.weights.numel() == round(np.mean(counts))


def test_about_an_axis_each_slice_is_a_planar_layer():
    def weights(space, cls, basis):
        fields = space.type(space.regular_repr, space.irrep(1))
        return cls(fields, fields, 5, basis=basis).weights.numel()

    solid, flat = gspaces.rot2dOnR3(8), gspaces.rot2dOnR2(8)
    assert weights(solid, nn.R3Conv, SMOOTH) == 5 * weights(flat, nn.R2Conv, SMOOTH)
    regular = solid.type(solid.regular_repr)
    assert nn.R3Conv(regular, regular, 3, basis="filtra").weights.numel() == 5 * 27


@pytest.mark.parametrize("name", ["D8", "octahedral", "O(3)"])
def test_a_fresh_layer_keeps_the_variance(name):
    wide = mixed(name).gspace.type(*mixed(name).representations * 4)
    layer = nn.R3Conv(wide, wide, 3, basis=SMOOTH)
    assert 0.8 < run(layer, images(layer, 5)).var() < 1.25
    nn.init.generalized_he_init(layer.weights.data, layer.basisexpansion)
    assert 0.5 < run(layer, images(layer, 5)).var() < 2


def require_plans_match_dense(layer, x):
    expected = with_gradients(copy.deepcopy(layer).double(), x)
    for plan in layer._convolution.plans:
        layer.algorithm = "fourier"
        layer._convolution.plans = [plan]
        for pair in zip(with_gradients(layer, x), expected, strict=True):
            assert_matches(*pair)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in SPACES if name not in QUICK])
def test_the_plans_of_the_largest_groups(name):
    layer = layer_of(name)
    require_plans_match_dense(layer, images(layer, 4))


@pytest.mark.filterwarnings("ignore:.*off centre")
@settings(max_examples=25)
@given(st.data())
def test_each_plan_matches_dense(data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    name = pick(*QUICK)
    space, groups, size = mixed(name).gspace, pick(1, 1, 2), pick(3, 3, 1, 2)
    kinds = [mixed(name)] + [
        space.type(space.regular_repr) for _ in range(2 * (name not in IRREPS))
    ]
    sides = [space.type(*pick(*kinds).representations * groups) for _ in range(2)]
    options = {"stride": pick(1, 2, (1, 2, 2)), "padding": pick(0, 1), "dilation": pick(1, 1, 2)}
    cls = pick(nn.R3Conv, nn.R3ConvTransposed)
    layer = with_random_bias(cls(*sides, size, groups=groups, basis=SMOOTH, **options))
    require_plans_match_dense(layer, torch.randn(2, sides[0].size, 5, 6, 7))


@pytest.mark.parametrize(
    "name, orders", [("C8", [4, 8]), ("octahedral", [24, 24]), ("SO(3)", [24, 25])]
)
def test_the_harmonic_basis_has_plans_and_no_traps(name, orders):
    space = mixed(name).gspace
    fields = space.type(space.irrep(0), space.irrep(1))
    stock = with_random_bias(nn.R3Conv(fields, fields, 3))
    layer = filtra_escnn.convert(stock, "harmonic", algorithm="fourier")[0].eval()
    plans, x = layer._convolution.plans, images(stock, 4)
    assert [plan.group.order for plan in plans] == orders
    for plan in plans:
        layer.algorithm = "fourier"
        layer._convolution.plans = [plan]
        assert_matches(run(layer, x), run(stock, x))
    nn.R3Conv(fields, fields, 3).load_state_dict(layer.state_dict())
    assert_close(run(pickle.loads(pickle.dumps(layer)), x), run(stock, x))
    layer.weights.data.zero_()
    assert not run(layer, x).std(dim=(2, 3, 4)).any()


@pytest.mark.parametrize("name, most", [("C8", 0.03), ("octahedral", 1e-6), ("SO(3)", 0.03)])
def test_convert_there_and_back(name, most):
    space = mixed(name).gspace
    fields = space.type(space.irrep(0), space.irrep(1))
    stock = with_random_bias(nn.R3ConvTransposed(fields, fields, 3))
    there, residuals = filtra_escnn.convert(stock, SMOOTH)
    back, _ = filtra_escnn.convert(there, "harmonic")
    assert there.basis == SMOOTH and residuals[""] < most
    x = torch.nn.functional.avg_pool3d(images(stock, 12), 5, 1)
    assert max(relative_gap(run(other, x), run(stock, x)) for other in (there, back)) < 5 * most


def test_base_filters():
    space = gspaces.octaOnR3()
    with filtra_escnn.use_basis("filtra"):
        layer = nn.R3Conv(mixed("octahedral"), space.type(*[space.regular_repr] * 2), 3, bias=False)
    plain, x = torch.nn.Conv3d(layer.in_type.size, 2, 3, bias=False), images(layer, 4)
    assert filtra_escnn.set_base_filters(layer, plain.weight) < 1e-6
    assert_close(filtra_escnn.base_filters(layer), plain.weight)
    assert_close(run(layer, x)[:, ::24], plain(x))
    with pytest.raises(ValueError, match="kernel_size, kernel_size, kernel_size"):
        filtra_escnn.set_base_filters(layer, plain.weight[:, :, 0])


@pytest.mark.parametrize("name", marked(SPACES))
def test_it_pickles_and_has_no_traps(name):
    layer, other = layer_of(name).eval(), layer_of(name)
    x = images(layer, 3)
    with torch.no_grad():
        run(layer, x)
        layer.load_state_dict(other.state_dict())
        for twin in layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
            assert twin.in_type == other.in_type and twin.space.name == other.space.name
            assert_close(run(twin, x), run(other, x))


def test_a_checkpoint_of_another_action_or_basis_is_refused():
    def layer(space, **options):
        return nn.R3Conv(*[space.type(space.regular_repr)] * 2, 3, **options)

    cone = layer(gspaces.conicalOnR3(4), basis="filtra")
    with pytest.raises(RuntimeError, match="D4 on volumes.*checkpoint has .D4 on volumes"):
        layer(gspaces.dihedralOnR3(4), basis="filtra").load_state_dict(cone.state_dict())
    with pytest.raises(RuntimeError, match="checkpoint has basis='harmonic'"):
        layer(gspaces.invOnR3(), basis="filtra").load_state_dict(
            layer(gspaces.invOnR3()).state_dict()
        )


@pytest.mark.parametrize(
    "cls, options",
    [
        (nn.R3Conv, {"padding": (0, 1, 1), "padding_mode": "circular"}),
        (nn.R3ConvTransposed, {"stride": 2, "padding": 1}),
    ],
)
def test_export_and_compile(cls, options):
    model = Plain(layer_of("SO(3)", cls=cls, **options))
    x = images(model.layer, 5)
    assert model.layer.evaluate_output_shape(x.shape) == model(x).shape
    assert_exports_and_compiles(model, x)


def test_what_lies_beyond_the_limits_is_refused_or_stays_harmonic():
    space, axial = gspaces.rot3dOnR3(), gspaces.trivialOnR3()
    scalar, plain = space.type(space.irrep(0)), axial.type(axial.trivial_repr)
    skew = change_basis(space.irrep(1), np.diag([1.0, 2, 3]), "skew")
    for sides, size, basis, message in [
        ((plain, plain), 10**6, "filtra", "kernel_size=1000000 is too large; use 9"),
        ((scalar, scalar), 3, "filtra", "continuous.*'filtra-smooth'"),
        ((scalar, space.type(space.irrep(9))), 3, SMOOTH, "frequencies up to 8"),
        ((scalar, space.type(skew)), 3, SMOOTH, "orthogonal.*skew"),
        ((scalar, space.type(space.irrep(3))), 3, SMOOTH, "no equivariant filter"),
        ([gspaces.rot2dOnR2(4).type(gspaces.rot2dOnR2(4).trivial_repr)] * 2, 3, SMOOTH, "on R3"),
    ]:
        with pytest.raises(ValueError, match=message):
            nn.R3Conv(*sides, size, basis=basis)
    with pytest.warns(UserWarning) as caught, filtra_escnn.use_basis(SMOOTH):
        wide = nn.R3Conv(scalar, space.type(space.irrep(3)), 3, frequencies_cutoff=3.0)
    (warning,) = (each for each in caught if "no equivariant filter" in str(each.message))
    assert warning.filename == __file__ and not hasattr(wide, "basis")
    with pytest.warns(UserWarning, match="stay harmonic.*=11"), filtra_escnn.use_basis("filtra"):
        large = nn.R3Conv(plain, plain, 11, rings=[0.0], sigma=0.4)
    with pytest.warns(UserWarning, match="stay harmonic.*=11"):
        assert filtra_escnn.convert(large, "filtra")[1] == {} and not hasattr(large, "basis")
