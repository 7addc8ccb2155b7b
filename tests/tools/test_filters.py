"""`base_filters` and `set_base_filters`."""

import re
import runpy

import numpy as np
import pytest
import torch
from escnn import group, nn
from support import ESCNN, FILTRA_BASES, ROOT, images, on_a_point, relative_gap, run
from torch.nn.utils import prune
from torch.testing import assert_close

from filtra_escnn import base_filters, set_base_filters
from filtra_escnn._math.grid import tap_covariance


def layer_of(host=ESCNN, group="C8", basis="filtra-full", size=5, cls="R2Conv", groups=1):
    source = sum([host.mixed(group)] * (groups - 1), host.mixed(group))
    target = host.regular(source.gspace, 2 * groups)
    return getattr(host.nn, cls)(source, target, size, groups=groups, basis=basis).double()


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("cls", ["R2Conv", "R2ConvTransposed"])
def test_each_fields_first_channel_responds_as_the_given_filter(host, cls, groups):
    layer = layer_of(host, "D4", size=4, cls=cls, groups=groups).eval()
    filters = torch.randn(2 * groups, 19, 4, 4, dtype=torch.float64)
    x = images(layer, dtype=torch.float64)
    if cls == "R2Conv":
        expected = torch.conv2d(x, filters, groups=groups)
    else:
        parts = zip(x.chunk(groups, dim=1), filters.chunk(groups), strict=True)
        expected = torch.cat([torch.conv_transpose2d(a, f.transpose(0, 1)) for a, f in parts], 1)
    with torch.no_grad():
        run(layer, x)
        assert set_base_filters(layer, filters) < 1e-10
        assert_close(run(layer, x)[:, ::8], expected)
    assert_close(base_filters(layer), filters)


@pytest.mark.parametrize("basis", FILTRA_BASES)
@pytest.mark.parametrize("group,size", [("C8", 5), ("D3", 4), ("C4", 1)])
def test_a_layers_own_filters_give_its_weights_back(group, size, basis):
    source, target = (layer_of(ESCNN, group, basis, size) for _ in range(2))
    torch.nn.init.normal_(source.weights)
    assert set_base_filters(target, base_filters(source)) < 1e-10
    assert_close(target.weights, source.weights)


@pytest.mark.parametrize("basis", FILTRA_BASES)
def test_the_fit_has_the_closest_response_and_says_how_close(basis):
    layer, filters = layer_of(basis=basis), torch.randn(2, 19, 5, 5, dtype=torch.float64)
    residual = set_base_filters(layer, filters)
    whiten = torch.from_numpy(np.linalg.cholesky(tap_covariance(5, 2)))
    actual, wanted = (f.flatten(2) @ whiten for f in (layer.filter[::8], filters))
    assert residual == pytest.approx(relative_gap(actual, wanted)) and residual > 1e-3
    (slope,) = torch.autograd.grad((actual - wanted).square().sum(), layer.weights)
    assert slope.abs().max() < 1e-9


def test_restricted_fields_have_one_filter_for_each_regular_one():
    fields = ESCNN.regular(ESCNN.space("C8"), 1).restrict(4)
    layer, filters = nn.R2Conv(fields, fields, 3, basis="filtra-full"), torch.randn(2, 8, 3, 3)
    assert set_base_filters(layer, filters) < 1e-6
    assert_close(layer.filter[:2], filters)


def test_any_real_tensor_or_array_and_nothing_else_changes():
    layer, whole = layer_of(group="C4", size=3), np.arange(2 * 11 * 9).reshape(2, 11, 3, 3)
    weights, bias = layer.weights, torch.nn.init.normal_(layer.bias).clone()
    as_parameter = torch.nn.Parameter(torch.tensor(whole).half())
    for filters in whole, whole.tolist(), as_parameter, whole[::-1].copy()[::-1]:
        layer.reset_parameters(), layer.bias.data.copy_(bias)
        set_base_filters(layer, filters)
        base_filters(layer).zero_()
        assert_close(base_filters(layer), torch.tensor(whole).double())
        assert layer.weights is weights and torch.equal(layer.bias, bias)
    assert set_base_filters(layer, 0 * whole) == 0 and not layer.weights.any()


@pytest.mark.parametrize(
    "filters,message",
    [
        (torch.ones(16, 19, 5, 5), r"\[16, 19, 5, 5\].*needs \[2, 19, 5, 5\]"),
        (torch.ones(2, 19, 25), r"needs \[2, 19, 5, 5\]"),
        (torch.full((2, 19, 5, 5), torch.nan), "NaN"),
        (torch.ones(2, 19, 5, 5) * 1j, "complex"),
        (torch.nn.Conv2d(19, 2, 5), "filters is a Conv2d.*weight"),
    ],
)
def test_bad_filters_change_nothing(filters, message):
    layer = layer_of()
    before = layer.weights.clone()
    with pytest.raises((TypeError, ValueError), match=message):
        set_base_filters(layer, filters)
    assert torch.equal(layer.weights, before)


def test_layers_with_no_base_filters():
    point = on_a_point(group.cyclic_group(4))
    linear = nn.Linear(point, point, basis="filtra")
    for layer in layer_of(basis="harmonic", size=1).float(), linear, torch.nn.Conv2d(1, 1, 1), None:
        with pytest.raises(TypeError, match="no FILTRA filters"):
            base_filters(layer)
    with pytest.raises(ValueError, match="only regular fields"):
        base_filters(ESCNN.layer())
    pruned = prune.identity(layer_of(), "weights")
    with pytest.raises(ValueError, match="no plain weights"):
        set_base_filters(pruned, base_filters(pruned))


def test_the_example(capsys):
    runpy.run_path(ROOT / "examples" / "own_filters.py")
    output = capsys.readouterr().out
    assert float(re.search(r"residual (\S+)", output)[1]) < 0.05
    assert re.findall(r"channel (\d)", output) == ["0", "1", "2", "3"]
