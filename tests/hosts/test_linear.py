"""escnn's `Linear`."""

import copy
import pickle

import pytest
import torch
from escnn import group, gspaces, nn
from fourier_reference import assert_matches
from support import (
    FILTRA_BASES,
    Plain,
    assert_exports_and_compiles,
    images,
    on_a_point,
    relative_gap,
    run,
    with_random_bias,
)
from torch.testing import assert_close
from volumes import with_gradients

import filtra_escnn

GROUPS = {
    "C1": group.trivial_group(),
    "C2": group.cyclic_group(2),
    "C5": group.cyclic_group(5),
    "C8": group.cyclic_group(8),
    "D1": group.dihedral_group(1),
    "D3": group.dihedral_group(3),
    "D4": group.dihedral_group(4),
    "C2xC2": group.klein4_group(),
    "SO2": group.so2_group(4),
    "O2": group.o2_group(4),
}
# escnn takes seconds to build one layer over these.
PRODUCTS = {
    "C3xC3": group.double_group(group.cyclic_group(3)),
    "C2xC2xC2": group.direct_product(group.klein4_group(), group.cyclic_group(2)),
}


def linear(name="D4", basis="filtra", **options):
    fields = on_a_point(GROUPS[name])
    return with_random_bias(nn.Linear(fields, fields + fields, basis=basis, **options))


@pytest.mark.parametrize("name", GROUPS)
def test_it_holds_every_equivariant_matrix_and_no_other(name):
    stock = linear(name, "harmonic")
    x = images(stock, batch=5)
    for basis in FILTRA_BASES if GROUPS[name].order() > 0 else ["filtra-smooth"]:
        layer = linear(name, basis, dtype=torch.float64)
        assert layer.basis == basis and layer.weights.shape == stock.weights.shape
        features = layer.in_type(x.double())
        for g in list(GROUPS[name].testing_elements())[-5:]:
            gap = layer(features.transform_fibers(g)) - layer(features).transform_fibers(g)
            assert gap.tensor.abs().max() < 1e-12
    there, residuals = filtra_escnn.convert(stock, basis)
    back, _ = filtra_escnn.convert(there, "harmonic")
    assert residuals[""] < 1e-6 and there.basis == basis and not hasattr(back, "basis")
    assert max(relative_gap(run(other, x), run(stock, x)) for other in (there, back)) < 1e-5


@pytest.mark.parametrize("name", ["D4", "SO2"])
def test_a_fresh_layer_keeps_the_variance(name):
    fields = on_a_point(GROUPS[name])
    wide = fields.gspace.type(*fields.representations * 16)
    layer = nn.Linear(wide, wide, basis="filtra-smooth")
    assert 0.8 < run(layer, images(layer, batch=64)).var() < 1.25


def test_it_follows_a_block_whatever_the_algorithm():
    with filtra_escnn.use_basis("filtra-full", interpolation="bilinear", algorithm="fourier"):
        layer = linear(basis=None)
    assert layer.basis == "filtra-full" and "basis='filtra-full'" in repr(layer)
    assert "basis='filtra'" in repr(linear())
    assert layer.evaluate_output_shape((5, 22)) == run(layer, images(layer, batch=5)).shape
    with pytest.raises(ValueError, match="algorithm='fourier'.*over a continuous group"):
        linear("SO2", "filtra-smooth", algorithm="fourier")


@pytest.mark.parametrize(
    "name, basis",
    [*((n, "filtra") for n in ("C2", "C8", "D3", "D4", *PRODUCTS)), ("C8", "harmonic")],
)
def test_the_fourier_convolution_matches_dense(name, basis):
    mixed = on_a_point((GROUPS | PRODUCTS)[name])
    for fields in mixed, mixed.gspace.type(*[mixed.gspace.regular_repr] * 2):
        layer = with_random_bias(nn.Linear(fields, fields, basis=basis, algorithm="dense"))
        twin, x = pickle.loads(pickle.dumps(layer)), images(layer, batch=37)
        twin.algorithm = "fourier"
        for pair in zip(with_gradients(twin, x), with_gradients(layer, x), strict=True):
            assert_matches(*pair)


@pytest.mark.parametrize("other", [group.octa_group(), group.o3_group(2)], ids=str)
def test_the_groups_of_volumes(other):
    irreps = other.irreps()[:5]
    fields = gspaces.no_base_space(other).type(*irreps, irreps[1] + irreps[2])
    layer = nn.Linear(fields, fields, basis="filtra-smooth", dtype=torch.float64)
    x, g = fields(images(layer).double()), other.sample()
    assert layer.weights.numel() == 2 * 2 * 2 + 3
    assert_close(layer(x.transform_fibers(g)).tensor, layer(x).transform_fibers(g).tensor)


def test_a_group_that_lacks_an_irrep(monkeypatch):
    point = gspaces.no_base_space(GROUPS["C2xC2"])
    monkeypatch.setattr(point.fibergroup, "irreps", point.irreps[:3].copy)
    with pytest.raises(ValueError, match="does not list all its irreps"):
        nn.Linear(*[point.type(point.trivial_repr)] * 2, basis="filtra")


def test_a_group_beyond_the_limits():
    for factors, message in [
        ((group.cyclic_group(17), group.cyclic_group(16)), "more than 256"),
        ((group.so2_group(1), group.cyclic_group(3)), "no continuous group like"),
    ]:
        point = gspaces.no_base_space(group.direct_product(*factors))
        with pytest.raises(ValueError, match=message):
            nn.Linear(*[point.type(point.trivial_repr)] * 2, basis="filtra-smooth")


@pytest.mark.parametrize("other", [group.so3_group(2), GROUPS["SO2"]], ids=str)
def test_a_group_that_the_basis_does_not_cover(other):
    fields = gspaces.no_base_space(other).type(other.irrep(0), other.irrep(1))
    with pytest.raises(ValueError, match="basis='harmonic'"):
        nn.Linear(fields, fields, basis="filtra")
    with pytest.warns(UserWarning, match="stay harmonic"), filtra_escnn.use_basis("filtra"):
        stock = nn.Linear(fields, fields)
    with pytest.warns(UserWarning, match="stay harmonic"):
        same, residuals = filtra_escnn.convert(stock, "filtra-full")
    assert not hasattr(stock, "basis") and residuals == {}
    same.algorithm = "auto"
    x = images(stock)
    assert_close(run(copy.deepcopy(same.eval()), x), run(stock, x))


def test_fields_on_the_plane_are_refused():
    space = gspaces.rot2dOnR2(4)
    with pytest.raises(ValueError, match="no_base_space"):
        nn.Linear(space.type(space.regular_repr), space.type(space.regular_repr), basis="filtra")


def test_types_that_only_the_bias_joins():
    space = gspaces.no_base_space(GROUPS["C8"])
    layer = nn.Linear(space.type(space.irrep(1)), space.type(space.irrep(0)), basis="filtra")
    assert_close(run(with_random_bias(layer), images(layer)), layer.bias.expand(2, 1))


def test_a_convolutions_names_are_free_for_a_subclass():
    layer = linear()
    layer.groups, layer.stride = 4, "mine"
    assert (copy.deepcopy(layer).groups, layer.stride) == (4, "mine")


def test_coords_are_kept():
    fields = on_a_point(GROUPS["C8"])
    coords = torch.zeros(2, 0)
    assert linear("C8")(fields(torch.randn(2, fields.size), coords)).coords is coords


def test_it_has_no_traps():
    layer, other = linear().eval(), linear()
    x = images(layer)
    for _ in range(2):
        run(layer, x).sum().backward()
    with torch.no_grad():
        run(layer, x)
        layer.load_state_dict(other.state_dict())
        for twin in layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
            assert torch.equal(run(twin, x), run(other, x))
    assert_close(run(other, x), x @ layer.matrix.T + layer.expanded_bias)
    with pytest.raises(AttributeError, match="`weights`"):
        layer.matrix = torch.zeros_like(layer.matrix)
    assert len(layer.check_equivariance(atol=1e-5, verbose=False)) == 8


def test_checkpoints_go_between_our_bases_and_not_between_groups():
    source, target = linear(basis="filtra-smooth"), linear()
    target.load_state_dict(source.state_dict())
    assert torch.equal(target.matrix, source.matrix)
    with pytest.raises(RuntimeError, match="D4.*checkpoint has .C8"):
        target.load_state_dict(linear("C8").state_dict())


def test_export_and_compile():
    model = Plain(linear())
    x = images(model.layer)
    assert type(model.layer.export()) is torch.nn.Linear
    assert_exports_and_compiles(model, x)
    assert filtra_escnn.equivariance_error(model.layer).on_grid < 1e-5


def test_a_fast_export_between_regular_fields():
    space = gspaces.no_base_space(group.dihedral_group(3))
    fields = space.type(*[space.regular_repr] * 2)
    layer = nn.Linear(fields, fields, basis="filtra-full")
    x = images(layer)
    exported = filtra_escnn.export(layer, x, algorithm="fourier")
    assert "algorithm='fourier'" in str(exported)
    torch.testing.assert_close(exported(x), run(layer, x))
