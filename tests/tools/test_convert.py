import pytest
import torch
from hypothesis import given, settings
from support import ESCNN, images, layers, relative_gap, run
from torch.testing import assert_close

import filtra_escnn
from filtra_escnn import convert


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


def slow_residual(old, new):
    target = old.expand_parameters()[0].detach().double().flatten()
    columns = []
    for unit in torch.eye(new.weights.numel(), dtype=new.weights.dtype):
        new.weights.data = unit
        columns.append(new.expand_parameters()[0].detach().double().flatten())
    basis = torch.stack(columns, dim=1)
    best = basis @ torch.linalg.lstsq(basis, target[:, None], driver="gelsd").solution
    return relative_gap(best[:, 0], target)


@pytest.mark.parametrize(
    "old,new", [("harmonic", "filtra"), ("harmonic", "filtra-full"), ("filtra", "harmonic")]
)
def test_the_fit_is_the_least_squares_one(host, old, new):
    space = host.space("C8")
    fields = host.mixed("C8") if host is ESCNN else host.regular(space, 2) + host.scalars(space)
    layer = host.nn.R2Conv(fields, fields, 5, basis=old)
    converted, residuals = convert(layer, new)
    reached = relative_gap(converted.expand_parameters()[0], layer.expand_parameters()[0])
    assert residuals[""] == pytest.approx(reached, rel=1e-4) and reached > 0.01
    assert reached == pytest.approx(slow_residual(layer, converted), rel=1e-4)


@settings(max_examples=25)
@given(layers(sizes=(1, 2, 3, 5)))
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


def test_a_converted_checkpoint_loads_into_a_model_built_in_that_basis(host):
    converted, _ = convert(host.layer(basis="harmonic").eval(), "filtra", interpolation="bicubic")
    fresh = host.layer(interpolation="bicubic")
    fresh.load_state_dict(converted.state_dict())
    assert torch.equal(fresh.filter, converted.filter)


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
