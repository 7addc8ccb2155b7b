"""`export` with an algorithm that keeps the Fourier convolution."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from steps import Steps
from support import ESCNN, ROOT, images, python, run, with_random_bias
from test_export_examples import operators, scrambled
from torch.testing import assert_close

from filtra_escnn import export
from filtra_escnn._conv.fixed import FixedConvolution
from filtra_escnn._jit import runtime
from filtra_escnn._jit.compiler import runnable_targets

nn, CLOSE = ESCNN.nn, {"atol": 2e-5, "rtol": 1e-4}
STORED = [ROOT / f"tests/format_{number}/fast_export.pt" for number in (1, 2)]


@pytest.fixture
def kernel_calls(monkeypatch):
    calls, run = [], runtime.run
    monkeypatch.setattr(runtime, "run", lambda *a, **k: calls.append(a[0]) or run(*a, **k))
    return calls


def conv(fields, **options):
    options = {"padding": 1, "basis": "filtra-smooth"} | options
    return with_random_bias(nn.R2Conv(fields, fields, 3, **options))


@pytest.fixture(scope="module")
def block():
    fields = ESCNN.regular(ESCNN.space("C8"), 8)

    def forward(m, x):
        y = m.norm(m.second(m.relu(m.first(fields(x)))))
        y += fields(x)
        return m.pool(m.relu(y)).tensor

    parts = {name: conv(fields) for name in ("first", "second")}
    parts |= {"norm": nn.InnerBatchNorm(fields), "pool": nn.PointwiseMaxPool(fields, 2)}
    model = scrambled(Steps(forward, relu=nn.ReLU(fields, inplace=True), **parts))
    return model, export(model, torch.randn(1, 64, 12, 12), algorithm="auto")


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("shape", [(1, 64, 31, 31), (3, 64, 9, 14), (2, 64, 5, 230)], ids=str)
def test_a_residual_block_is_one_run_or_two_calls_of_the_kernel(block, kernel_calls, shape, layout):
    model, quick = block
    x = torch.randn(shape).contiguous(memory_format=layout)
    x[0, 0, 0, 0] = torch.nan
    expected = copy.deepcopy(model).double()(x.double()).float()
    quick(x), kernel_calls.clear()
    assert_close(quick(x), expected, **CLOSE, equal_nan=True)
    assert operators(quick) == []
    assert kernel_calls == (["run"] if x.is_contiguous() else ["forward"] * 2)


LAYERS = {
    "harmonic": lambda: ESCNN.layer("C8", "harmonic"),
    "mixed": lambda: ESCNN.layer("D4", "filtra-full", stride=2, padding_mode="reflect"),
    "grouped": lambda: conv(ESCNN.regular(ESCNN.space("C8"), 4), groups=2, dilation=2),
    "apart": lambda: conv(ESCNN.regular(ESCNN.space("C12"), 2), basis="filtra"),
    "transposed": lambda: nn.R2ConvTransposed(
        *[ESCNN.mixed() + ESCNN.mixed()] * 2, 3, stride=2, groups=2, basis="filtra-full"
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_scale_is_folded_only_if_the_filter_stays_equivariant(name, kernel_calls):
    layer = with_random_bias(LAYERS[name]())
    sizes = torch.tensor([field.size for field in layer.out_type.representations])
    by_field = torch.randn(len(sizes)).repeat_interleave(sizes).view(-1, 1, 1)
    by_channel = torch.randn_like(by_field)
    model = Steps(lambda m, x: (run(m.layer, x) * by_field * by_channel).relu(), layer=layer)
    quick, x = export(model, images(layer, 9), algorithm="fourier"), images(layer, 13, 3)
    expected = model.eval()(x)
    kernel_calls.clear()
    assert_close(quick(x), expected, **CLOSE)
    assert kernel_calls and operators(quick).count("ops.aten.mul") == 1


def changed_between(m, x):
    other = x + 1
    y = run(m.layer, x)
    other[:, :1].mul_(2)
    return y + other


def sum_seen_elsewhere(m, x):
    other = x + 1
    view = other[:, :1]
    other += run(m.layer, x)
    return other * view


def read_twice(m, x):
    y = run(m.layer, x)
    return (y + x).relu() * y


SUMS = [
    changed_between,
    sum_seen_elsewhere,
    read_twice,
    lambda m, x: torch.add(run(m.layer, x), x, alpha=2),
    lambda m, x: x.mean((2, 3), keepdim=True) + run(m.layer, x),
    lambda m, x: x.mT.contiguous().mT + run(m.layer, x),
    lambda m, x: run(m.layer, run(m.layer, x)),
    lambda m, x: x + F.conv2d(x, m.layer.filter, None, [1], [1]),
    lambda m, x: F.avg_pool2d(x, 3, 1, 1, count_include_pad=False) + run(m.layer, x).relu(),
]


@pytest.mark.parametrize("forward", SUMS)
def test_sums_keep_their_meaning(forward):
    model = Steps(forward, layer=conv(ESCNN.regular(ESCNN.space("C4"), 2))).eval()
    x = images(model.layer)
    quick = export(model, x, algorithm="fourier")
    assert sum(isinstance(m, FixedConvolution) for m in quick.modules()) == 1
    assert_close(quick(x), model(x), **CLOSE)


def test_it_works_like_any_module(block, kernel_calls):
    model, quick = block[0], copy.deepcopy(block[1])
    x = torch.randn(2, 64, 10, 10, requires_grad=True)
    with torch.inference_mode():
        quick(x.detach())
    assert_close(*(torch.autograd.grad(each(x).sum(), x) for each in (quick, model)), **CLOSE)
    x, expected = x.detach(), model(x).detach()
    assert_close(torch.compile(quick, fullgraph=True, backend="eager")(x), expected, **CLOSE)
    for strict in False, True:
        assert_close(torch.export.export(quick, (x,), strict=strict).module()(x), expected, **CLOSE)
    assert_close(quick.to(memory_format=torch.channels_last)(x), expected, **CLOSE)
    assert quick(x[:0]).shape == (0, 64, 5, 5)
    kernel_calls.clear()
    assert_close(quick.double()(x.double()).float(), expected, **CLOSE)
    assert not kernel_calls


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_loaded_weights_are_packed_again(block, mode, kernel_calls):
    x = torch.randn(2, 64, 10, 10)
    with mode():
        quick = pickle.loads(pickle.dumps(block[1]))
        quick(x), quick(x)
        assert kernel_calls.count("pack") == 2
        zeros = {key: torch.zeros_like(value) for key, value in quick.named_parameters()}
        quick.load_state_dict(quick.state_dict() | zeros)
        assert_close(quick(x), F.max_pool2d(x.relu(), 2))


def test_fastest_times_where_it_runs(block, kernel_calls):
    model, x = block[0], torch.randn(2, 64, 10, 10)
    quick = pickle.loads(pickle.dumps(export(model, x, algorithm="fastest")))
    expected = model(x)
    kernel_calls.clear()
    assert_close(quick(x), expected, **CLOSE)
    assert kernel_calls.count("forward") > 8


def test_bad_arguments(block):
    with pytest.raises(TypeError, match=r"TorchScript.*export\(model, x\)"):
        torch.jit.script(block[1])
    with pytest.raises(ValueError, match=r"algorithm='quick'.*'auto'"):
        export(block[0], torch.randn(1, 64, 4, 4), algorithm="quick")
    with pytest.raises(TypeError, match="algorithm='auto' needs examples"):
        export(block[0].first, algorithm="auto")
    later = copy.deepcopy(block[1].conv2d)
    later.description["format"] = 3
    with pytest.raises(ValueError, match="format 3; upgrade"):
        pickle.loads(pickle.dumps(later))


@pytest.mark.parametrize("path", STORED, ids=["format 1", "format 2"])
@pytest.mark.parametrize("target", runnable_targets(), ids=lambda target: target.name)
def test_a_stored_file_runs_under_every_instruction_set(path, target, monkeypatch, kernel_calls):
    monkeypatch.setattr(runtime, "TARGET", target)
    quick, x, expected = torch.load(path, weights_only=False)
    assert_close(quick(x), expected, **CLOSE)
    assert {"forward", "input_gradient"} < set(kernel_calls)


WITHOUT_A_HOST = """
import sys, torch
sys.modules.update(dict.fromkeys(["escnn", "e2cnn"]))
quick, x, expected = torch.load(sys.argv[1], weights_only=False)
torch.testing.assert_close(quick(x), expected, atol=2e-5, rtol=1e-4)
"""


@pytest.mark.slow
@pytest.mark.parametrize("path", STORED, ids=["format 1", "format 2"])
def test_it_needs_no_host(path):
    python("-c", WITHOUT_A_HOST, path)
