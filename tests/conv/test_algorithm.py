"""The layer's choice between the dense convolution and the Fourier one."""

import io
from contextlib import nullcontext

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import ESCNN, HOSTS, Plain, images, relative_gap, run
from torch._dynamo.testing import CompileCounterWithBackend
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import filtra_escnn
from filtra_escnn import which_algorithm
from filtra_escnn._jit import runtime


class Watch(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names, self.largest = [], 0

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        result = operator(*arguments, **keywords or {})
        self.names.append(operator.__name__)
        if isinstance(result, torch.Tensor):
            self.largest = max(self.largest, result.untyped_storage().nbytes() // 4)
        return result


@st.composite
def regular_types(draw, host):
    name = draw(st.sampled_from(["C4", "C8", "C12", "D4", "D8", "restricted"]))
    space = host.space("D8" if name == "restricted" else name, draw(st.sampled_from([0.0, 0.3])))
    types = [host.regular(space, draw(st.integers(1, 3))) for _ in range(2)]
    if name != "restricted":
        return types
    subgroup = draw(st.sampled_from([(0, 4), (None, 4)]))
    types = [fields.restrict(subgroup) for fields in types]
    return [
        fields + host.regular(fields.gspace, 1) if draw(st.booleans()) else fields
        for fields in types
    ]


@given(st.data())
def test_fourier_matches_dense_in_float64(data):
    host = HOSTS[data.draw(st.sampled_from(list(HOSTS)))]
    basis = data.draw(st.sampled_from(["filtra", "filtra-full", "harmonic"]))
    types = data.draw(regular_types(host))
    options = {
        "kernel_size": data.draw(
            st.sampled_from([3, 5]) if basis == "harmonic" else st.integers(1, 7)
        ),
        "stride": data.draw(st.sampled_from([1, 2, (2, 1)])),
        "padding": data.draw(st.sampled_from([0, 2, (1, 3)])),
        "padding_mode": data.draw(st.sampled_from(["zeros", "reflect"])),
        "bias": data.draw(st.booleans()),
    }
    layer = host.nn.R2Conv(*types, **options, basis=basis, algorithm="fourier", dtype=torch.float32)
    if layer.bias is not None:
        torch.nn.init.normal_(layer.bias)
    memory_format = data.draw(st.sampled_from([torch.contiguous_format, torch.channels_last]))
    x = torch.randn(2, types[0].size, 8, 11).contiguous(memory_format=memory_format)

    def output_and_gradients(layer, x):
        y = run(layer, x.requires_grad_())
        return y, *torch.autograd.grad(y.square().sum(), [x, *layer.parameters()])

    actual = output_and_gradients(layer, x)
    assert actual[0].is_contiguous(memory_format=memory_format)
    with torch.no_grad():
        assert relative_gap(run(layer.eval(), x), actual[0]) < 1e-5
    layer.train().algorithm = "dense"
    if host is ESCNN or basis != "harmonic" or all(len(set(t)) == 1 for t in types):
        layer, x = layer.double(), x.double()  # e2cnn's own mixed layers have no float64.
    for ours, exact in zip(actual, output_and_gradients(layer, x.detach()), strict=True):
        assert relative_gap(ours, exact) < 1e-5


@pytest.mark.parametrize("basis", ["filtra", "harmonic"])
def test_auto_trains_a_wide_layer_without_its_dense_filter(host, basis):
    fields = host.regular(host.space("C8"), 32)
    with filtra_escnn.use_basis(basis, algorithm="auto"):
        layer = host.nn.R2Conv(fields, fields, 5, padding=2)
    x = images(layer, 14, 4)
    assert which_algorithm(layer, x).algorithm == "fourier"
    with Watch() as watch:
        run(layer, x).sum().backward()
    assert "fourier_conv2d.default" in watch.names and "convolution.default" not in watch.names
    assert watch.largest <= 256 * 256 * 25 / 4


def test_a_harmonic_checkpoint_does_not_change(host):
    fields = host.regular(host.space("D4"), 16)
    stock, quick = (host.nn.R2Conv(fields, fields, 3, algorithm=a) for a in ("dense", "auto"))
    x = images(stock, 14, 8)
    for training in True, False:
        quick.train(training).load_state_dict(stock.train(training).state_dict())
        assert relative_gap(run(quick, x), run(stock, x)) < 1e-5
        torch.compiler.reset()
        compiled = torch.compile(lambda x: run(quick, x), backend="aot_eager", fullgraph=True)
        with torch.set_grad_enabled(training):
            assert relative_gap(compiled(x), run(stock, x)) < 1e-5
    assert which_algorithm(stock, x) == ("dense", "algorithm='dense'")
    assert which_algorithm(quick, x).algorithm == "fourier"


@pytest.mark.parametrize(
    "group,options,reason",
    [
        ("C7", {}, "no symmetry"),
        ("C4", {"dtype": torch.float64}, "float64"),
    ],
)
def test_fourier_says_why_it_cannot_and_auto_runs_dense(group, options, reason):
    fields = ESCNN.regular(ESCNN.space(group), 32)
    cls = filtra_escnn.R2Conv
    options = {"kernel_size": 3, **options}
    layer = cls(fields, fields, **options)
    x = images(layer, 9, dtype=layer.weights.dtype)
    choice = which_algorithm(layer, x)
    assert choice.algorithm == "dense" and reason in choice.reason
    assert torch.equal(run(layer, x), layer.export()(x))
    with pytest.raises(ValueError, match=f"algorithm='fourier'.*{reason}.*algorithm='auto'"):
        run(cls(fields, fields, **options, algorithm="fourier"), x)


def test_a_layer_with_no_symmetry_is_refused_when_it_is_built(host):
    with pytest.raises(ValueError, match="no symmetry"):
        host.layer("C7", algorithm="fourier")


def multiplications(layer, x):
    with FlopCounterMode(display=False) as counter:
        run(layer, x)
    return counter.get_flop_counts()["Global"][torch.ops.filtra_escnn.fourier_conv2d] / 2


@pytest.mark.parametrize(
    "group,basis,size,count",
    [
        ("C8", "filtra-full", 3, 2.81),
        ("C8", "filtra-smooth", 3, 1.03),
        ("C8", "filtra-smooth", 5, 2.92),
        ("C8", "harmonic", 3, 1.03),
        ("C8", "harmonic", 5, 1.89),
        ("C16", "filtra-smooth", 3, 0.54),
        ("D8", "harmonic", 3, 0.66),
    ],
)
def test_the_multiplications_for_each_pair_of_channels(host, group, basis, size, count):
    space = host.space(group)
    fields = host.regular(space, 256 // space.fibergroup.order())
    options = {"basis": basis, "algorithm": "fourier", "initialize": False}
    layer = host.nn.R2Conv(fields, fields, size, **options)
    assert multiplications(layer, images(layer, size, 1)) / 256**2 == pytest.approx(count, abs=0.01)


def test_a_checkpoint_with_other_rings_changes_the_plan(host):
    fields = host.regular(host.space("C8"), 16)
    stock = host.nn.R2Conv(fields, fields, 5, sigma=[0.005, 0.9, 0.7])
    layer = host.nn.R2Conv(fields, fields, 5, algorithm="fourier")
    layer.load_state_dict(stock.state_dict())
    x = images(layer)
    assert relative_gap(run(layer, x), run(stock, x)) < 1e-5
    assert multiplications(layer, images(layer, 5, 1)) < 2 * 128**2


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_autocast_runs_the_kernel_in_float32(transposed, training):
    fields = ESCNN.mixed("C8")
    cls = filtra_escnn.R2ConvTransposed if transposed else filtra_escnn.R2Conv
    layer = cls(fields, fields, 3, algorithm="fourier").train(training)
    x = images(layer).bfloat16()
    with torch.set_grad_enabled(training):
        with torch.autocast("cpu", torch.bfloat16):
            y = run(layer, x)
        assert torch.equal(y, run(layer, x.float()).bfloat16())


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.slow
def test_a_mixed_layer_over_the_whole_group_compiles_with_its_kernel(host, transposed):
    fields = host.regular(host.space("C8"), 24) + host.mixed("C8")
    cls = host.nn.R2ConvTransposed if transposed else host.nn.R2Conv
    model = Plain(cls(fields, fields, 3, stride=2, basis="filtra-smooth"))
    backend, x = CompileCounterWithBackend("aot_eager"), images(model.layer, 13, 8)
    torch.compiler.reset()
    results = [
        (y := call(x), *torch.autograd.grad(y.square().sum(), list(model.parameters())))
        for call in (torch.compile(model, backend=backend, fullgraph=True), model)
    ]
    assert all(relative_gap(*pair) < 1e-5 for pair in zip(*results, strict=True))
    assert ["filtra_escnn.fourier_conv2d" in str(g.graph) for g in backend.graphs] == [True]


def test_without_the_compiled_kernel_layers_run_dense(monkeypatch):
    monkeypatch.setattr(runtime, "why_unavailable", lambda: "there is no LLVM")
    fields = ESCNN.regular(ESCNN.space("C4"), 32)
    layer = filtra_escnn.R2Conv(fields, fields, 3)
    x = images(layer)
    assert which_algorithm(layer, x) == ("dense", "there is no LLVM")
    assert torch.equal(run(layer, x), layer.export()(x))


def test_a_subclass_that_changes_its_filter_is_obeyed():
    class Halved(filtra_escnn.R2Conv):
        def expand_parameters(self):
            return super().expand_parameters()[0] / 2, None

    fields = ESCNN.regular(ESCNN.space("D4"), 32)
    layer, whole = Halved(fields, fields, 3).eval(), filtra_escnn.R2Conv(fields, fields, 3)
    whole.load_state_dict(layer.state_dict())
    x = images(layer, 14)
    with torch.no_grad():
        assert relative_gap(2 * run(layer, x), run(whole, x)) < 1e-5


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("algorithm", ["auto", "fourier"])
def test_an_export_with_a_dynamic_batch_holds_the_kernel_only_on_request(algorithm, strict):
    fields = ESCNN.regular(ESCNN.space("D4"), 16)
    layer = ESCNN.nn.R2Conv(fields, fields, 3, basis="filtra", algorithm=algorithm)
    model, x, file = Plain(layer), torch.randn(8, 128, 14, 14), io.BytesIO()
    shapes = [{0: torch.export.Dim("batch")}]
    program = torch.export.export(model, (x,), dynamic_shapes=shapes, strict=strict)
    assert ("filtra_escnn.fourier_conv2d" in str(program.graph)) == (algorithm == "fourier")
    torch.export.save(program, file)
    file.seek(0)
    assert relative_gap(torch.export.load(file).module()(x[:3]), layer.export()(x[:3])) < 1e-5


def test_auto_keeps_the_kernel_under_compile():
    fields = ESCNN.regular(ESCNN.space("D4"), 16)
    model = Plain(ESCNN.nn.R2Conv(fields, fields, 3, basis="filtra"))
    backend = CompileCounterWithBackend("eager")
    torch.compiler.reset()
    torch.compile(model, backend=backend, fullgraph=True)(torch.randn(8, 128, 14, 14))
    assert ["filtra_escnn.fourier_conv2d" in str(g.graph) for g in backend.graphs] == [True]


@pytest.mark.parametrize("training", [False, True])
def test_a_function_mode_and_the_profiler_see_the_kernel(training):
    class Functions(TorchFunctionMode):
        names = []

        def __torch_function__(self, function, types, arguments=(), keywords=None):
            self.names.append(str(function))
            return function(*arguments, **keywords or {})

    layer = ESCNN.layer("C8", algorithm="fourier").train(training)
    x = images(layer)
    with torch.set_grad_enabled(training):
        expected = run(layer, x)  # The layer has now prepared its direct route.
        with Functions():
            assert torch.equal(run(layer, x), expected)
        with torch.autograd.profiler.profile() as profile:
            assert torch.equal(run(layer, x), expected)
    assert "filtra_escnn.fourier_conv2d.default" in Functions.names
    assert "filtra_escnn::fourier_conv2d" in [event.name for event in profile.function_events]


@pytest.mark.parametrize("watched", ["forward", "backward"])
def test_a_checkpoint_of_which_one_pass_is_watched(watched):
    layer = ESCNN.layer("C8", algorithm="fourier")
    x = images(layer).requires_grad_()
    counters = {"forward": nullcontext(), "backward": nullcontext()}
    counters[watched] = FlopCounterMode(display=False)
    with counters["forward"]:
        y = checkpoint(run, layer, x, use_reentrant=False)
    with counters["backward"]:
        y.square().sum().backward()
    expected = torch.autograd.grad(run(layer, x).square().sum(), [x, layer.weights])
    assert all(gap < 1e-5 for gap in map(relative_gap, (x.grad, layer.weights.grad), expected))
