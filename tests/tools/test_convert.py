import cProfile
import functools
import pstats
import types
import warnings
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from support import (
    ESCNN,
    FILTRA_BASES,
    PIXEL_BASES,
    images,
    layers,
    relative_gap,
    run,
    smooth_images,
)
from torch.nn.utils import prune
from torch.testing import assert_close

import filtra_escnn
from filtra_escnn import convert
from filtra_escnn._hosts import harmonic
from filtra_escnn._math.grid import tap_covariance


@pytest.mark.parametrize("size", [3, 5])
@pytest.mark.parametrize("group", ["C4", "D4"])
def test_harmonic_to_full_is_exact_and_comes_back(group, size):
    for cls in ESCNN.nn.R2Conv, ESCNN.nn.R2ConvTransposed:
        fields = ESCNN.mixed(group) + ESCNN.mixed(group)
        layer = cls(fields, fields + fields, size, stride=2, groups=2)
        torch.nn.init.normal_(layer.bias)
        x = images(layer)
        there, residuals = convert(layer, "filtra-full")
        back, back_residuals = convert(there, "harmonic")
        assert there.basis == "filtra-full" and not hasattr(back, "basis")
        assert max(residuals[""], back_residuals[""]) < 1e-5
        assert relative_gap(run(there, x), run(layer, x)) < 1e-5
        assert relative_gap(run(back, x), run(layer, x)) < 1e-5
        assert back.state_dict().keys() == layer.state_dict().keys()


def test_restricted_fields_convert_exactly(host):
    fields = host.regular(host.space("D8"), 2).restrict((0, 4))
    layer = host.nn.R2Conv(fields, fields, 3).eval()
    torch.nn.init.normal_(layer.bias)
    converted, _ = convert(layer, "filtra-full")
    assert_close(converted.expand_parameters(), layer.expand_parameters(), atol=1e-5, rtol=0)
    assert_close(convert(converted, "harmonic")[0].filter, layer.filter, atol=1e-5, rtol=0)


@functools.cache
def whitening(size):
    return torch.from_numpy(np.linalg.cholesky(tap_covariance(size, 2)))


@torch.no_grad()
def response(layer):
    """Its norm is that of the layer's response to typical images."""
    kernel = layer.expand_parameters()[0].double().flatten(2)
    return (kernel @ whitening(layer.kernel_size)).flatten()


def slow_residual(old, new):
    columns = []
    for unit in torch.eye(new.weights.numel(), dtype=new.weights.dtype):
        new.weights.data = unit
        columns.append(response(new))
    basis = torch.stack(columns, dim=1)
    best = basis @ torch.linalg.lstsq(basis, response(old)[:, None], driver="gelsd").solution
    return relative_gap(best[:, 0], response(old))


@pytest.mark.filterwarnings("ignore:.*cannot hold")
@pytest.mark.parametrize(
    "old,new",
    [
        *(("harmonic", basis) for basis in FILTRA_BASES),
        ("filtra", "harmonic"),
        ("filtra-smooth", "harmonic"),
        ("filtra-full", "filtra-smooth"),
        ("filtra-smooth", "filtra"),
    ],
)
@pytest.mark.slow
def test_the_fit_has_the_closest_response(host, old, new):
    source = host.mixed("C8")
    target = host.nn.FieldType(source.gspace, source.representations[1:])
    layer = host.nn.R2Conv(source, target, 5, basis=old)
    converted, residuals = convert(layer, new)
    reached = relative_gap(response(converted), response(layer))
    assert residuals[""] == pytest.approx(reached, rel=1e-4) and reached > 1e-4
    assert reached == pytest.approx(slow_residual(layer, converted), rel=1e-3)


@pytest.mark.filterwarnings("ignore:.*cannot hold")
@pytest.mark.parametrize("size", [3, 5])
@pytest.mark.slow
def test_six_layers_change_by_under_five_percent(host, size):
    fields, x = host.regular(host.space("C8"), 2), smooth_images(16, 33, sigma=3.0)

    def change(seed):
        torch.manual_seed(seed)
        convs = [host.nn.R2Conv(fields, fields, size, padding=size // 2) for _ in range(6)]
        model = host.nn.SequentialModule(*(m for c in convs for m in (c, host.nn.ReLU(fields))))
        return relative_gap(run(convert(model, "filtra-full")[0], x), run(model, x))

    assert np.median([change(seed) for seed in range(7)]) < 0.05


@pytest.mark.parametrize("basis", ["filtra-smooth", "filtra-full"])
def test_frequencies_that_the_grid_cannot_turn_get_the_best_fit_and_a_warning(host, basis):
    """The cut-off is ReDet's, and the figures are the manual's."""
    fields = host.regular(host.space("C8"), 1)
    layer = host.nn.R2Conv(fields, fields, 3, frequencies_cutoff=lambda r: 3 * r)
    with pytest.warns(UserWarning, match="cannot hold.*'harmonic', algorithm='auto'"):
        converted, residuals = convert(layer, basis)
    assert residuals[""] == pytest.approx(slow_residual(layer, converted), rel=1e-3)
    assert 0.03 < residuals[""] < 0.2


def by_norm(layer, kernel):
    return kernel * 30 / layer.weights.norm(1)


@pytest.mark.parametrize("own", ["filter", "bias", "instance", "forward"])
def test_the_residual_counts_what_a_layers_own_code_does_with_the_weights(host, own):
    def expand(layer):
        kernel, bias = host.nn.R2Conv.expand_parameters(layer)
        return (kernel, by_norm(layer, bias)) if own == "bias" else (by_norm(layer, kernel), bias)

    def forward(layer, x):
        y = host.nn.R2Conv.forward(layer, x)
        return host.nn.GeometricTensor(by_norm(layer, y.tensor), y.type)

    methods = {"instance": {}, "forward": {"forward": forward}}
    cls = type("Mine", (host.nn.R2Conv,), methods.get(own, {"expand_parameters": expand}))
    fields = host.regular(host.space("C4"), 2)
    layer = cls(fields, fields, 3)
    torch.nn.init.constant_(layer.bias, 30 * (own == "bias"))
    if own == "instance":
        layer.expand_parameters = types.MethodType(expand, layer)
    with pytest.warns(UserWarning, match="cannot hold"):
        converted, residuals = convert(layer, "filtra-full")
    x = smooth_images(fields.size, 17)
    assert residuals[""] == pytest.approx(relative_gap(run(converted, x), run(layer, x)), rel=0.05)


@pytest.mark.filterwarnings("error:.*cannot hold")
def test_own_code_that_needs_only_the_filter_converts_exactly(host):
    class Standardised(host.nn.R2Conv):
        def expand_parameters(self):
            kernel, bias = super().expand_parameters()
            return torch.nn.functional.dropout(kernel, 0.5, self.training) / kernel.norm(), bias

    class Gained(host.nn.R2Conv):
        def forward(self, x, gain):
            return super().forward(x).tensor * gain

    fields = host.regular(host.space("C4"), 1)
    model = torch.nn.ModuleList([cls(fields, fields, 3) for cls in (Standardised, Gained)])
    with pytest.warns(UserWarning, match="layer '1' covers only its filter.*gain") as caught:
        assert max(convert(model, "filtra-full")[1].values()) < 1e-5
    assert [w.filename for w in caught if "covers only" in str(w.message)] == [__file__]


@pytest.mark.parametrize("scale", [lambda norm: norm, lambda norm: norm * torch.nan])
def test_a_forward_that_returns_a_plain_tensor_is_measured(scale):
    class Scaled(ESCNN.nn.R2Conv):
        def forward(self, x):
            return super().forward(x).tensor * scale(self.weights.norm(1))

    with pytest.warns(UserWarning, match="cannot hold"):
        convert(Scaled(ESCNN.mixed(), ESCNN.mixed(), 3), "filtra-full")


def test_own_code_that_fits_only_the_old_weights_is_refused(host):
    class Masked(host.nn.R2Conv):
        def expand_parameters(self):
            kernel, bias = super().expand_parameters()
            return kernel * (self.weights @ self.mask), bias

    fields = host.regular(host.space("C4"), 1)
    layer = Masked(fields, fields, 3)
    layer.mask = torch.ones_like(layer.weights)
    with pytest.raises(ValueError, match=r"layer '0' \(Masked\) has code of its own"):
        convert(torch.nn.Sequential(layer), "filtra-full")


@pytest.mark.parametrize("training", [True, False])
def test_only_the_speed_changes_nothing_else(host, training):
    nn, space = host.nn, host.space("C8")
    image, fields = host.scalars(space, 3), host.regular(space, 8)
    pruned = prune.l1_unstructured(nn.R2Conv(fields, fields, 1), "weights", 0.5)
    model = nn.SequentialModule(
        nn.R2Conv(image, fields, 5, stride=2),
        nn.InnerBatchNorm(fields),
        nn.R2Conv(fields, fields, 3, padding=1, frequencies_cutoff=lambda r: 3 * r),
        pruned,
    ).train(training)
    before = {key: value.clone() for key, value in model.state_dict().items()}
    quick, residuals = convert(model, "harmonic", algorithm="auto")
    assert residuals == dict.fromkeys("023", 0.0)
    assert [quick.get_submodule(name).algorithm for name in residuals] == ["auto"] * 3
    assert not any(hasattr(layer, "algorithm") for layer in model.children())
    assert_close({key: quick.state_dict()[key] for key in before}, before, rtol=0, atol=0)

    x = images(model, 33, 4)
    outputs = [run(each, x) for each in (quick, model)]
    assert relative_gap(*outputs) < 1e-5
    if training:
        weights = [each.get_parameter("0.weights") for each in (quick, model)]
        gradients = [
            torch.autograd.grad(y.sin().sum(), w)[0] for y, w in zip(outputs, weights, strict=True)
        ]
        assert relative_gap(*gradients) < 1e-4
    quick.half()
    assert all(model.state_dict()[key].dtype == before[key].dtype for key in before)


def test_only_the_speed_takes_no_step_for_each_weight(host):
    def calls(count):
        fields = host.regular(host.space("C8"), count)
        layer = host.nn.R2Conv(fields, fields, 3, initialize=False)
        with cProfile.Profile() as profile:
            convert(layer, "harmonic", algorithm="auto")
        return pstats.Stats(profile).total_calls, layer.weights.numel()

    calls(1)
    (few, _), (many, weights) = calls(1), calls(24)
    assert many - few < weights / 10


def test_a_large_loss_is_said_with_the_lossless_route(host):
    with pytest.warns(UserWarning, match=r"changes by [\d.]+%.*'harmonic', algorithm='auto'"):
        convert(host.layer(basis="harmonic"), "filtra")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*cannot hold")
        convert(host.layer(basis="harmonic"), "filtra-full")


def test_a_model_with_no_steerable_layer_is_said_to_be_unchanged():
    with pytest.warns(UserWarning, match="nothing changed: this Conv2d"):
        assert convert(torch.nn.Conv2d(1, 1, 1), "harmonic", algorithm="auto")[1] == {}


@pytest.mark.parametrize("name", ["SO(3)", "D8"])
def test_a_large_basis_is_planned_from_a_few_mixtures(name, monkeypatch):
    if name == "SO(3)":
        space = ESCNN.gspaces.rot3dOnR3()
        simple = space.irrep(0) + space.irrep(1)
        layer = ESCNN.nn.R3Conv(space.type(simple.tensor(simple)), space.type(simple), 5)
    else:
        layer = ESCNN.nn.R2Conv(*[ESCNN.regular(ESCNN.space(name), 1)] * 2, 5)

    def modes(small_basis):
        monkeypatch.setattr(harmonic, "SMALL_BASIS", small_basis)
        with mock.patch.object(harmonic, "irrep_filters", wraps=harmonic.irrep_filters) as split:
            plan = convert(layer, "harmonic", algorithm="auto")[0]._convolution.plans[1]
        filters = np.concatenate([mode.filters for mode in plan.modes])
        return np.linalg.pinv(filters) @ filters, len(split.call_args.args[1])

    (span, few), (expected, many) = modes(0), modes(np.inf)
    assert few == 8 < many and np.abs(span - expected).max() < 1e-5


@pytest.mark.slow
def test_a_layer_with_no_filtra_basis_is_passed_through():
    scalars = ESCNN.scalars(ESCNN.gspaces.icoOnR3())
    model = torch.nn.ModuleList([ESCNN.nn.R3IcoConv(scalars, scalars, 1), ESCNN.layer()])
    with pytest.warns(UserWarning, match="R3IcoConv has no FILTRA basis"):
        converted, residuals = convert(model, "filtra-full")
    assert list(residuals) == ["1"] and torch.equal(converted[0].weights, model[0].weights)


def test_continuous_layers_convert_to_the_smooth_basis_and_back(host):
    space = host.rotations(-1, maximum_frequency=6)
    fields = host.nn.FieldType(space, [space.irrep(k) for k in (0, 1, 2, 1)])
    layer = host.nn.R2Conv(fields, fields, 5)
    there, residuals = convert(layer, "filtra-smooth")
    back, _ = convert(there, "harmonic")
    x = smooth_images(fields.size, 9)
    assert there.basis == "filtra-smooth" and residuals[""] < 0.05
    assert max(relative_gap(run(other, x), run(layer, x)) for other in (there, back)) < 0.05


@settings(max_examples=25)
@given(layers(sizes=(1, 2, 3, 5), bases=PIXEL_BASES))
def test_the_full_basis_holds_the_papers(layer):
    converted, residuals = convert(layer, "filtra-full", interpolation=layer.interpolation)
    assert residuals[""] < 1e-6
    assert_close(converted.expand_parameters(), layer.expand_parameters(), atol=1e-6, rtol=0)


@pytest.mark.parametrize("old,new", [("harmonic", "filtra-full"), ("filtra", "harmonic")])
def test_everything_else_is_kept_and_the_original_is_untouched(host, old, new):
    class Mine(host.nn.R2Conv):
        pass

    fields = host.regular(host.space("C4"), 2)
    shared, frozen, tied = (
        Mine(fields, fields, 3, padding=1, basis=old, dtype=torch.float64) for _ in range(3)
    )
    frozen.weights.requires_grad_(False)
    tied.weights = shared.weights
    shared.note = "mine"
    calls = []
    shared.register_forward_hook(lambda *_: calls.append(1))
    norm = host.nn.InnerBatchNorm(fields).double()
    model = host.nn.SequentialModule(shared, norm, frozen, shared, tied)
    frozen.eval()
    before = {key: value.clone() for key, value in model.state_dict().items()}
    random_state = torch.get_rng_state()

    converted, residuals = convert(model, new)
    assert torch.equal(torch.get_rng_state(), random_state)
    first, _, second, again, last = converted._modules.values()
    assert list(residuals) == ["0", "2", "4"]
    assert first is again and first is not shared and last.weights is first.weights
    assert type(first) is Mine and first.note == "mine"
    assert (first.training, second.training) == (True, False)
    assert (second.weights.requires_grad, second.bias.requires_grad) == (False, True)
    assert run(converted, images(model, dtype=torch.float64)).dtype == torch.float64
    assert calls == [1, 1]
    converted.float()
    assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:.*cannot hold")
def test_a_converted_checkpoint_loads_into_a_model_built_in_that_basis(host):
    converted, _ = convert(host.layer(basis="harmonic").eval(), "filtra", interpolation="bicubic")
    fresh = host.layer(interpolation="bicubic")
    fresh.load_state_dict(converted.state_dict())
    assert torch.equal(fresh.filter, converted.filter)


@pytest.mark.filterwarnings("ignore:.*cannot hold")
def test_a_harmonic_layer_keeps_its_own_rings():
    layer = ESCNN.layer(basis="harmonic", sigma=0.9)
    with filtra_escnn.use_basis("filtra"):
        same, residuals = convert(layer, "harmonic", algorithm="auto")
        other, _ = convert(layer, "harmonic", sigma=0.3)
    assert residuals == {"": 0.0} and torch.equal(same.weights, layer.weights)
    assert same.algorithm == "auto" and other._sigma == [0.3, 0.3]


def test_continuous_layers_are_left_harmonic():
    scalars = ESCNN.scalars(ESCNN.rotations(-1))
    model = torch.nn.ModuleList([ESCNN.nn.R2Conv(scalars, scalars, 5), ESCNN.layer()])
    with pytest.warns(UserWarning, match="stay harmonic"):
        converted, residuals = convert(model, "filtra-full")
    assert list(residuals) == ["1"] and torch.equal(converted[0].weights, model[0].weights)


def test_a_filter_of_zeros():
    assert convert(ESCNN.layer(initialize=False), "harmonic")[1] == {"": 0.0}


def test_bad_arguments():
    with pytest.raises(ValueError, match="basis='full'"):
        convert(ESCNN.layer(), "full")
    with pytest.raises(TypeError, match="sigma=0.5.*interpolation"):
        convert(ESCNN.layer(), "filtra", sigma=0.5)
    with pytest.raises(TypeError, match="model is a OrderedDict"):
        convert(ESCNN.layer().state_dict(), "filtra")
    with pytest.raises(ValueError, match="no plain weights"):
        convert(ESCNN.layer(device="meta"), "filtra")
