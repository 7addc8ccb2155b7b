"""A harmonic layer that asks for an algorithm keeps its outputs, and loses the host's traps."""

import copy
import functools
import pickle

import escnn.group
import pytest
import torch
from support import (
    E2CNN,
    ESCNN,
    Plain,
    images,
    on_a_point,
    python,
    relative_gap,
    run,
    with_random_bias,
)

import filtra_escnn


def maker(host, kind):
    """A layer's constructor, which still takes `algorithm`."""
    nn, mixed = host.nn, host.mixed()
    if kind == "linear":
        fields = on_a_point(escnn.group.cyclic_group(4))
        return functools.partial(nn.Linear, fields, fields + fields)
    if kind == "transposed":
        return functools.partial(
            nn.R2ConvTransposed, mixed + mixed, host.regular(mixed.gspace, 2), 3, stride=2, groups=2
        )
    if kind == "grouped":
        return functools.partial(nn.R2Conv, mixed + mixed, mixed + mixed, 3, groups=2, bias=False)
    if kind == "SO2":
        fields = host.frequencies(host.space("SO2"), 1, 0, 1)
    else:
        fields = mixed if kind == "mixed" else host.regular(mixed.gspace, 2)
    return functools.partial(nn.R2Conv, fields, fields, 3, padding=1, padding_mode="reflect")


KINDS = "regular", "mixed", "grouped", "transposed", "SO2"
CASES = {f"{host.name}-{kind}": (host, kind) for host in (ESCNN, E2CNN) for kind in KINDS}
CASES["escnn-linear"] = ESCNN, "linear"


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture
def stock(case):
    return lambda **options: with_random_bias(maker(*case)(**options))


@pytest.fixture
def algorithm(case):
    return "fourier" if case[1] == "regular" else "auto"


@pytest.fixture
def ours(stock, algorithm):
    return functools.partial(stock, algorithm=algorithm)


def agree(first, second):
    x = images(first)
    return relative_gap(run(first, x), run(second, x)) < 1e-5


@pytest.mark.parametrize("route", ["argument", "block", "assignment", "convert"])
def test_each_route_keeps_the_outputs_and_loses_the_traps(stock, algorithm, route):
    original = stock()
    if route == "argument":
        layer = stock(algorithm=algorithm)
    elif route == "block":
        with filtra_escnn.use_basis("harmonic", algorithm=algorithm):
            layer = stock()
    elif route == "assignment":
        layer = stock().eval()
        layer.algorithm = algorithm
    else:
        layer, residuals = filtra_escnn.convert(stock().eval(), "harmonic", algorithm=algorithm)
        assert residuals == {"": 0.0}
    x = images(layer)
    with torch.no_grad():
        run(layer.eval(), x)
        for mine, theirs in zip(layer.parameters(), original.parameters(), strict=True):
            mine.data.copy_(theirs)
        assert layer.algorithm == algorithm and agree(layer, original)
    for module in layer, layer, original:
        run(module, x).square().sum().backward()
    assert relative_gap(layer.weights.grad, 2 * original.weights.grad) < 1e-5
    assert agree(copy.deepcopy(layer), original)
    assert layer.state_dict().keys() == layer.train().state_dict().keys()
    assert relative_gap(layer.export()(x), run(original, x)) < 1e-5

    layer.algorithm = "auto"
    assert relative_gap(run(layer.double(), x.double()), run(original, x)) < 1e-5
    assert run(layer.bfloat16(), x.bfloat16()).dtype == torch.bfloat16
    layer.to("meta")
    assert agree(copy.deepcopy(original), original) and run(stock(), x).dtype == torch.float32


def test_what_a_stock_layer_does_to_the_shared_basis_stays_out(stock, ours):
    before, assigned = ours(), stock()
    other = stock().double()
    try:
        assigned.algorithm = "auto"
        for layer in ours(), assigned:
            layer.load_state_dict(before.state_dict())
            assert agree(layer, before)
    finally:
        other.float()


MODES = {"fresh": lambda layer: layer, "training": lambda x: x.train(), "eval": lambda x: x.eval()}


@pytest.mark.parametrize("mode", MODES)
def test_checkpoints_load_into_a_stock_layer_and_back(stock, ours, mode):
    source, middle, target = ours(), MODES[mode](stock()), ours().eval()
    middle.load_state_dict(source.state_dict())
    target.load_state_dict(middle.state_dict())
    assert agree(middle, source) and agree(target, source) and agree(middle.eval(), source)


@pytest.mark.slow
def test_checkpoints_load_into_a_new_layer_without_this_package(tmp_path):
    saved = {}
    for name in sorted(CASES.keys() - {"e2cnn-SO2"}):  # Alone, it needs a numpy before 2.3.
        case = CASES[name]
        layer = with_random_bias(maker(*case)(algorithm="auto"))
        build, x = maker(*case), images(layer)
        sides = [[field.name for field in side.representations] for side in build.args[:2]]
        recipe = build.func.__name__, sides, build.args[2:], build.keywords
        saved[name] = recipe, layer.state_dict(), x, run(layer, x).detach()
    torch.save(saved, tmp_path / "saved.pt")
    script = """
import sys, torch, e2cnn.nn, escnn.nn
for name, ((cls, sides, arguments, keywords), state, x, y) in torch.load("saved.pt").items():
    host = sys.modules[name.partition("-")[0]]
    make = host.gspaces.rot2dOnR2 if host is escnn else host.gspaces.Rot2dOnR2
    space = make(-1, maximum_frequency=6) if "SO2" in name else make(4)
    if cls == "Linear":
        space = escnn.gspaces.no_base_space(space.fibergroup)
    types = [host.nn.FieldType(space, [space.representations[n] for n in side]) for side in sides]
    layer = getattr(host.nn, cls)(*types, *arguments, **keywords)
    for buffer in layer.buffers():  # Or, between these fields, it loads no checkpoint at all.
        buffer.data = buffer.contiguous()
    layer.load_state_dict(state)
    output = layer.eval()(host.nn.GeometricTensor(x, layer.in_type)).tensor
    torch.testing.assert_close(output, y, atol=1e-5, rtol=0)
print("filtra_escnn" in sys.modules)
"""
    assert python("-c", script, cwd=tmp_path) == "False\n"


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    "case",
    ["escnn-regular", "e2cnn-mixed", "escnn-transposed", "e2cnn-SO2", "escnn-linear"],
    indirect=True,
)
@pytest.mark.slow
def test_graphs(ours):
    torch.compiler.reset()
    model = Plain(ours()).eval()
    x = images(model.layer)
    graphs = [
        torch.compile(model, fullgraph=True, backend="eager"),
        torch.export.export(model, (x,)).module(),
    ]
    outputs = [graph(x) for graph in graphs]
    model.layer.algorithm = "auto"  # TorchScript cannot hold the kernel.
    for output in *outputs, torch.jit.trace(model, x)(x):
        assert relative_gap(output, model(x)) < 1e-5


def test_a_checkpoint_brings_its_own_rings(host):
    source, target = (
        host.layer(basis="harmonic", sigma=0.9),
        host.layer(basis=None, algorithm="auto"),
    )
    bystander = host.layer(basis="harmonic")
    before = bystander.expand_parameters()[0]
    target.load_state_dict(source.state_dict())
    assert agree(target, source) and torch.equal(bystander.expand_parameters()[0], before)


@pytest.mark.parametrize(
    "group, size, dilation, takes_the_kernel",
    [
        ("C8", 4, 3, False),
        ("C6", 4, 3, False),
        ("C4", 5, 4, False),
        ("C8", 3, 2, True),
        ("C3", 3, 2, True),
    ],
)
def test_the_kernel_is_taken_only_where_the_sampled_rings_are_symmetric(
    group, size, dilation, takes_the_kernel
):
    fields = ESCNN.regular(ESCNN.space(group), 2)
    layer = ESCNN.nn.R2ConvTransposed(fields, fields, size, dilation=dilation, algorithm="auto")
    x = images(layer)
    if takes_the_kernel:
        layer.algorithm = "fourier"
    else:
        with pytest.raises(ValueError, match="no symmetry that is exact on the grid"):
            layer.algorithm = "fourier"
        vars(layer)["algorithm"] = "fourier"  # As in a model that was pickled by 0.5.0.
        layer = pickle.loads(pickle.dumps(layer))
    assert relative_gap(run(layer, x), layer.export().double()(x.double())) < 1e-5
