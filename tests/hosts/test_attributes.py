"""An assignment to a layer takes effect, or raises and changes nothing."""

import copy

import pytest
import torch
from support import Plain, images, relative_gap, run
from torch.nn.utils import parametrizations, parametrize
from torch.testing import assert_close

import filtra_escnn
from filtra_escnn import which_algorithm


@pytest.fixture(params=["filtra", "harmonic"])
def build(request, host):
    return lambda **options: host.layer(basis=request.param, algorithm="auto", **options)


@pytest.mark.parametrize(
    "name,value",
    [("stride", 2), ("padding", (0, 2)), ("dilation", 2), ("padding_mode", "circular")],
)
def test_geometry_takes_effect(build, name, value):
    layer = build().eval()
    x = images(layer)
    plain = torch.nn.Conv2d(11, 11, 3, **{"padding": 1, name: value})
    plain.load_state_dict(layer.export().state_dict())
    with torch.no_grad():
        run(layer, x)
        setattr(layer, name, value)
        assert getattr(layer, name) == value
        for module in layer, copy.deepcopy(layer):
            assert_close(run(module, x), plain(x))
        assert layer.evaluate_output_shape(x.shape) == plain(x).shape


@pytest.mark.parametrize(
    "name,value,error,message",
    [
        ("filter", torch.zeros(11, 11, 3, 3), AttributeError, "set_base_filters"),
        ("filter", torch.nn.Parameter(torch.zeros(11, 11, 3, 3)), AttributeError, "`weights`"),
        ("expanded_bias", torch.zeros(11), AttributeError, "`bias`"),
        ("basis", "filtra-full", AttributeError, "convert"),
        ("interpolation", "nearest", AttributeError, "convert"),
        ("kernel_size", 5, AttributeError, "new layer"),
        ("groups", 2, AttributeError, "new layer"),
        ("stride", 0, ValueError, "stride=0"),
        ("padding", "full", ValueError, "padding='full'"),
        ("padding_mode", "wrap", ValueError, "padding_mode='wrap'"),
        ("output_padding", 1, AttributeError, "output_padding=1"),
        ("algorithm", "fft", ValueError, "algorithm='fft'"),
    ],
)
def test_the_rest_raises(build, name, value, error, message):
    layer = build()
    x = images(layer)
    before, described = run(layer, x), repr(layer)
    with pytest.raises(error, match=message):
        setattr(layer, name, value)
    assert torch.equal(run(copy.deepcopy(layer), x), before)
    assert (repr(layer), layer.algorithm) == (described, "auto")


@pytest.mark.parametrize("basis", ["filtra", "harmonic"])
@pytest.mark.filterwarnings("ignore:.*cannot hold")
def test_what_is_true_already_may_be_said_again(host, basis):
    layer = host.layer(basis=basis, algorithm="auto")
    x = images(layer)
    before = run(layer, x)
    layer.kernel_size, layer.groups, layer.basis, layer.output_padding = 3, 1, basis, (0, 0)
    layer.kernel_size, layer.dilation = (3, 3), (1, 1)
    layer.filter, layer.expanded_bias = layer.expand_parameters()
    for twin in layer, copy.deepcopy(layer), filtra_escnn.convert(layer, basis)[0]:
        assert relative_gap(run(twin, x), before) < 1e-5
    assert filtra_escnn.convert(layer, "harmonic", sigma=0.6)[0].dilation == 1


@pytest.mark.filterwarnings("ignore:.*off centre")
def test_a_transposed_layer(host):
    layer = host.nn.R2ConvTransposed(host.mixed(), host.mixed(), 3, stride=2, basis="filtra")
    layer.output_padding, layer.padding_mode = 1, "zeros"
    assert run(layer, images(layer, 4)).shape[2:] == (10, 10)
    with pytest.raises(AttributeError, match="padding_mode='reflect'"):
        layer.padding_mode = "reflect"


def test_an_even_kernel_cannot_be_given_a_lopsided_padding(host):
    layer = host.nn.R2Conv(host.mixed(), host.mixed(), 4, "same", dilation=2, basis="filtra")
    with pytest.raises(ValueError, match="padding=1 or padding=2"):
        layer.dilation = 1


@pytest.mark.parametrize("basis", ["filtra", "harmonic"])
def test_the_algorithm_of_any_layer(host, basis):
    fields = host.regular(host.space("C4"), 2)
    layer = host.nn.R2Conv(fields, fields, 3, basis=basis).eval()
    x = images(layer)
    expected = run(layer, x)
    for algorithm in "fourier", "dense":
        layer.algorithm = algorithm
        assert which_algorithm(layer, x).algorithm == algorithm
        assert relative_gap(run(layer, x), expected) < 1e-5


def test_a_layer_with_no_symmetry_refuses_fourier_and_keeps_its_algorithm(host):
    layer = host.layer("C7")
    with pytest.raises(ValueError, match="no symmetry"):
        layer.algorithm = "fourier"
    assert layer.algorithm == "auto" and run(layer, images(layer)).shape[1] == layer.out_type.size


def test_a_stock_layer_refuses_what_it_cannot_do_and_stays_stock(host):
    scalars = host.scalars(host.space("C1"), 2)  # It has no symmetry to use.
    layer = host.nn.R2Conv(scalars, scalars, 3).eval()
    for name, value in ("basis", "filtra"), ("algorithm", "fourier"), ("algorithm", "fft"):
        with pytest.raises((AttributeError, ValueError), match=f"{name}='{value}'"):
            setattr(layer, name, value)
    layer.filter = torch.zeros_like(layer.filter)
    assert not run(layer, images(layer)).std(dim=(0, 2, 3)).any()


NORMS = {
    "spectral_norm": lambda layer: torch.nn.utils.spectral_norm(layer, "weights"),
    "its parametrisation": lambda layer: parametrizations.spectral_norm(layer, "weights"),
    "weight_norm": lambda layer: parametrizations.weight_norm(layer, "weights", dim=None),
    "tanh": lambda layer: parametrize.register_parametrization(layer, "weights", torch.nn.Tanh()),
}


@pytest.mark.parametrize("norm", NORMS.values(), ids=NORMS)
def test_reparametrised_weights_train_load_and_export(build, norm):
    source, target, bare = build(), build(), build()
    norm(source), norm(target)
    x = images(source)
    run(source, x).square().sum().backward()
    assert all(parameter.grad.any() for parameter in source.parameters())
    with torch.no_grad():
        run(target.eval(), x)
        target.load_state_dict(source.state_dict())
        exported = filtra_escnn.export(target)
        expected = run(source.eval(), x)
        bare.weights.copy_(source.weights), bare.bias.copy_(source.bias)
        for module in exported, Plain(target), Plain(bare):
            assert_close(module(x), expected)
