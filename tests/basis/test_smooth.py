"""basis="filtra-smooth"."""

import e2cnn.group
import escnn.group
import numpy as np
import pytest
import scipy.stats
import torch
from support import E2CNN, ESCNN, images, relative_gap, run, with_random_bias
from torch.testing import assert_close

import filtra_escnn
from filtra_escnn._math.bases import shared_filters
from filtra_escnn._math.waves import PlaneWaves, pixel_positions

SMOOTH = {"basis": "filtra-smooth", "dtype": torch.float64}


def error_at(layer, element):
    """On plane waves, at the centre, with escnn's own matrices."""
    waves = PlaneWaves(512, layer.in_type.size, sigma=1.0, seed=0)
    points = pixel_positions(layer.kernel_size, layer.kernel_size)
    plain, turned = (
        torch.from_numpy(waves.sample(at)).to(layer.weights)
        for at in (points, points @ layer.space.basespace_action(element))
    )
    actual = run(layer, layer.in_type.transform_fibers(turned, element))
    return relative_gap(actual, layer.out_type.transform_fibers(run(layer, plain), element))


@pytest.mark.parametrize("size,weights,limit", [(3, 6, 0.042), (5, 17, 0.014), (7, 33, 0.016)])
def test_weights_for_each_filter_and_the_error_at_45_degrees(size, weights, limit):
    space = ESCNN.space("C8")
    layer = ESCNN.nn.R2Conv(ESCNN.scalars(space, 4), ESCNN.regular(space, 64), size, **SMOOTH)
    assert layer.weights.numel() == 4 * 64 * weights
    assert error_at(layer, space.fibergroup.element(1)) <= limit
    torch.nn.init.normal_(layer.weights)
    assert error_at(layer, space.fibergroup.element(1)) <= limit


@pytest.mark.parametrize("size", [3, 5, 7])
@pytest.mark.parametrize("group", ["SO2", "O2"])
@pytest.mark.slow
def test_continuous_groups_beat_the_harmonic_basis(group, size):
    space = ESCNN.space(group)
    fields = ESCNN.frequencies(space, *[0, 1, 2] * 8)
    ours, theirs = (
        ESCNN.nn.R2Conv(fields, fields, size, **SMOOTH),
        ESCNN.nn.R2Conv(fields, fields, size),
    )
    for angle in np.pi / 4, 0.4:
        element = space.fibergroup.element(angle if group == "SO2" else (1, angle), "radians")
        assert error_at(ours, element) < error_at(theirs, element)


def unusual_fields(space):
    group = space.fibergroup
    irreps = [group.irreps()[i] for i in (3, 0, 2, 1, 2)]
    total = sum(irrep.size for irrep in irreps)
    change = scipy.stats.ortho_group.rvs(total, random_state=0)
    return space.type(
        group.bl_regular_representation(2),
        escnn.group.directsum(irreps, change, name="turned sum"),
        irreps[2].tensor(irreps[2]),
        *irreps,
    )


@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize("group,axis", [("SO2", 0), ("O2", np.pi / 2), ("O2", 0.3)])
def test_any_fields_of_a_continuous_group(group, axis, size):
    space = ESCNN.space(group, axis)
    fields = unusual_fields(space)
    layer = with_random_bias(ESCNN.nn.R2Conv(fields, fields, size, **SMOOTH))
    flips = [0, 1] if group == "O2" else [None]
    for flip in flips:

        def element(angle, flip=flip):
            return space.fibergroup.element(angle if flip is None else (flip, angle), "radians")

        on_grid = np.pi / 2 - 2 * axis * bool(flip)
        assert error_at(layer, element(on_grid)) < 1e-12
        assert error_at(layer, element(1.0)) < {1: 1e-12, 2: 0.1, 5: 0.03}[size]
    assert 0.5 < run(layer, images(layer, 16, dtype=torch.float64)).var(dim=(0, 2, 3)).mean() < 2


@pytest.mark.parametrize("cls", ["R2Conv", "R2ConvTransposed"])
@pytest.mark.parametrize("group,axis", [("SO2", 0), ("O2", 0.3)])
def test_both_hosts_agree_on_a_continuous_group(group, axis, cls):
    built = []
    for host, package in (ESCNN, escnn.group), (E2CNN, e2cnn.group):
        space = host.space(group, axis)
        irreps = list(host.frequencies(space, 2, 0, 1).representations)
        change = scipy.stats.ortho_group.rvs(5, random_state=0)
        fields = host.nn.FieldType(space, [*irreps, package.directsum(irreps, change, "sum")] * 2)
        built.append(with_random_bias(getattr(host.nn, cls)(fields, fields, 4, groups=2, **SMOOTH)))
    built[1].load_state_dict(built[0].state_dict())
    assert_close(built[0].expand_parameters(), built[1].expand_parameters(), rtol=0, atol=1e-10)
    assert filtra_escnn.equivariance_error(built[1], size=4, samples=2).on_grid < 1e-12


def test_the_highest_frequency():
    space = ESCNN.rotations(-1, maximum_frequency=64)
    fields = ESCNN.frequencies(space, 62, 63)
    layer = ESCNN.nn.R2Conv(fields, fields, 5, **SMOOTH)
    assert error_at(layer, space.fibergroup.element(1.0, "radians")) < 0.03
    with pytest.raises(ValueError, match="frequencies up to 63"):
        ESCNN.nn.R2Conv(fields, ESCNN.frequencies(space, 64), 5, **SMOOTH)


@pytest.mark.parametrize("group", ["SO2", "O2"])
def test_the_hosts_initialisers_under_a_continuous_group(host, group):
    fields = host.frequencies(host.space(group), *[0, 1, 2] * 8)
    layer = host.nn.R2Conv(fields, fields, 5, basis="filtra-smooth", initialize=False)
    host.nn.init.generalized_he_init(layer.weights.data, layer.basisexpansion)
    assert 0.8 < layer.filter.square().sum(dim=(1, 2, 3)).mean() < 1.25
    host.nn.init.deltaorthonormal_init(layer.weights.data, layer.basisexpansion)
    x = images(layer, 5)
    assert_close(run(layer, x).norm(), x[:, :, 2, 2].norm())


@pytest.mark.parametrize("size", [2, 5])
@pytest.mark.parametrize("group", ["C4", "D4", "D1"])
def test_on_the_grid_it_spans_what_the_full_basis_does(group, size):
    space = ESCNN.space(group)
    fields = space.type(space.regular_repr, *space.fibergroup.irreps())
    full = ESCNN.nn.R2Conv(fields, fields, size, basis="filtra-full", dtype=torch.float64)
    smooth, residuals = filtra_escnn.convert(full, "filtra-smooth")
    assert smooth.weights.shape == full.weights.shape and residuals[""] < 1e-9


@pytest.mark.parametrize("group", ["C6", "D8", "O2"])
def test_the_eigensolvers_choices_do_not_matter(group, monkeypatch):
    space = ESCNN.space(group, 0.0)
    fields = ESCNN.frequencies(space, 0, 1, 2) if group == "O2" else ESCNN.mixed(group)
    layer = ESCNN.nn.R2Conv(fields, fields, 7, **SMOOTH)
    eigh, calls = np.linalg.eigh, []

    def scrambled(matrix):
        values, vectors = eigh(matrix)
        pure = values > 0.9
        turn = np.linalg.qr(np.random.randn(pure.sum(), pure.sum()))[0]
        vectors[:, pure] = vectors[:, pure] @ turn
        order = np.random.permutation(len(values))
        calls.append(order)
        return values[order], vectors[:, order]

    monkeypatch.setattr(np.linalg, "eigh", scrambled)
    shared_filters.cache_clear()
    again = ESCNN.nn.R2Conv(fields, fields, 7, **SMOOTH)
    shared_filters.cache_clear()
    again.load_state_dict(layer.state_dict())
    assert calls and relative_gap(again.filter, layer.filter) < 1e-12
