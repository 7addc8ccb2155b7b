"""Layers with algorithm="fourier" on a card, against dense ones in float64 on the CPU.

Each group, kernel size, precision and memory format compiles its own kernels, so most tests share
one kind of layer.
"""

import copy
import random

import pytest
import torch
from fourier_reference import regular_plan
from support import ESCNN, relative_gap, run

from filtra_escnn import which_algorithm
from filtra_escnn._fourier.cuda import backend as kernels

pytestmark = [
    pytest.mark.skipif(not kernels.HAS_TRITON, reason="Triton is not installed"),
    pytest.mark.filterwarnings("ignore:.* is off centre"),
]
# name → (autocast dtype, TF32, the largest relative error)
PRECISIONS = {
    "float32": (None, False, 1e-5),
    "tf32": (None, True, 3e-3),
    "float16": (torch.float16, False, 3e-3),
    "bfloat16": (torch.bfloat16, False, 2e-2),
}
NCHW, CHANNELS_LAST = torch.contiguous_format, torch.channels_last


def build(device, group="C8", size=3, layout=NCHW, batch=5, **options):
    """A layer and its input. Its 34 and 66 orbits fill one tile or more, and start another."""
    space = ESCNN.space(group)
    fields = ESCNN.regular(space, 17), ESCNN.regular(space, 33)
    options = {"padding": size // 2, "basis": "filtra", "algorithm": "fourier", **options}
    layer = ESCNN.nn.R2Conv(*fields, size, **options).to(device)
    torch.nn.init.normal_(layer.bias)
    x = torch.randn(batch, fields[0].size, 9, 12, device=device)
    return layer, x.contiguous(memory_format=layout)


def output_and_gradients(layer, x, autocast=None):
    x = x.detach().requires_grad_()
    with torch.autocast(x.device.type, autocast, enabled=autocast is not None):
        y = run(layer, x)
    assert y.dtype == (autocast or x.dtype)
    return y.detach(), *torch.autograd.grad(y, [x, *layer.parameters()], y.detach())


def largest_error(results, layer, x):
    dense = copy.deepcopy(layer).to("cpu", torch.float64)
    dense.algorithm = "dense"
    expected = output_and_gradients(dense, x.to("cpu", torch.float64))
    gaps = [relative_gap(a.cpu().double(), b) for a, b in zip(results, expected, strict=True)]
    return torch.tensor(gaps).max()  # Unlike Python's, this one keeps a NaN.


@pytest.mark.parametrize(
    "precision, group, size, layout",
    [
        ("float32", "C8", 3, NCHW),
        ("float32", "D8", 2, CHANNELS_LAST),
        ("tf32", "C8", 5, CHANNELS_LAST),
        ("tf32", "D8", 3, NCHW),
        ("float16", "C8", 7, NCHW),
        ("float16", "D8", 1, NCHW),
        ("bfloat16", "C8", 3, CHANNELS_LAST),
        ("bfloat16", "D8", 3, CHANNELS_LAST),
    ],
    ids=str,
)
@pytest.mark.parametrize("stride", [1, 2])
def test_outputs_and_gradients(cuda, precision, group, size, layout, stride, monkeypatch):
    autocast, tf32, tolerance = PRECISIONS[precision]
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", tf32)
    layer, x = build(cuda, group, size, layout, stride=stride)
    results = output_and_gradients(layer, x, autocast)
    assert results[0].is_contiguous(memory_format=layout)
    assert largest_error(results, layer, x) < tolerance
    # The parameters' gradients pass through torch's atomic additions, so their last bits vary.
    assert all(map(torch.equal, results[:2], output_and_gradients(layer, x, autocast)))


@pytest.mark.parametrize("basis", ["harmonic", "filtra-full", "filtra-smooth"])
def test_the_other_bases(cuda, basis):
    layer, x = build(cuda, basis=basis)
    assert largest_error(output_and_gradients(layer, x), layer, x) < 1e-5


@pytest.mark.parametrize("order", [4, 8])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_busy_card_gives_the_same_bits_every_time(cuda, order, dtype, monkeypatch):
    """A race would show here, with long loops on every multiprocessor."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    plan = regular_plan(*(torch.randperm(order * 64).view(order, -1) for _ in range(2)), 3)
    shapes = (64, order * 64, 28, 28), plan.rows_shape
    x, rows = (torch.randn(s, device=cuda, dtype=dtype, requires_grad=True) for s in shapes)

    def step():
        y = torch.ops.filtra_escnn.fourier_conv2d(x, rows, None, plan.key, (1, 1), (1, 1))
        return y.detach(), *torch.autograd.grad(y, (x, rows), y.detach())

    first = step()
    for _ in range(20):
        assert all(map(torch.equal, first, step()))


@pytest.mark.parametrize("name", ["", "_input_gradient", "_weight_gradient"])
def test_opcheck(cuda, name):
    plan = regular_plan(*(torch.randperm(4 * orbits).view(4, -1) for orbits in (34, 66)), 3)
    shapes = (2, 4 * 34, 9, 12), plan.rows_shape, (4 * 66,), (2, 4 * 66, 9, 12)
    x, rows, bias, grad = (torch.randn(s, device=cuda, requires_grad=True) for s in shapes)
    operands = {
        "": (x, rows, bias),
        "_input_gradient": (grad, rows, x.shape[2:], False),
        "_weight_gradient": (x, grad),
    }[name]
    operator = getattr(torch.ops.filtra_escnn, f"fourier_conv2d{name}").default
    torch.library.opcheck(operator, (*operands, plan.key, (1, 1), (1, 1)))


def test_no_synchronisation(cuda, never_waiting):
    layer, x = build(cuda)
    output_and_gradients(layer, x)
    with never_waiting():
        output_and_gradients(layer, x)


def test_a_captured_step_follows_its_input_and_weights(cuda):
    layer, x = build(cuda)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        output_and_gradients(layer, x)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = output_and_gradients(layer, x)
    x.normal_()
    torch.nn.init.normal_(layer.weights)
    graph.replay()
    assert largest_error(results, layer, x) < 1e-5


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compile(cuda, mode):
    from filtra_escnn._fourier.cuda import launch

    torch.compiler.reset()
    launch._tables_on.cache_clear()  # So that the compiled call is the one that copies them.
    launch._launches.cache_clear()
    layer, x = build(cuda)
    untouched = copy.deepcopy(layer)
    layer.compile(fullgraph=True, mode=mode)
    for _ in range(3):  # CUDA graphs warm up, record, and then replay.
        torch.compiler.cudagraph_mark_step_begin()
        assert largest_error(output_and_gradients(layer, x), untouched, x) < 1e-5


@pytest.mark.parametrize("is_compiled", [False, True])
def test_auto_takes_the_kernel_for_a_large_layer(cuda, is_compiled, monkeypatch):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("on this card, 'auto' always runs dense")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    torch.compiler.reset()
    fields = ESCNN.regular(ESCNN.space("C8"), 32)
    layer = ESCNN.nn.R2Conv(fields, fields, 3, padding=1, basis="filtra").to(cuda)
    dense = copy.deepcopy(layer)
    dense.algorithm = "dense"
    if is_compiled:
        layer.compile(fullgraph=True, backend="aot_eager")
    for batch, algorithm in (400, "fourier"), (3, "dense"), (500, "fourier"):
        x = torch.randn(batch, layer.in_type.size, 28, 28, device=cuda)
        assert which_algorithm(layer, x).algorithm == algorithm
        actual, expected = output_and_gradients(layer, x), output_and_gradients(dense, x)
        assert all(gap < 3e-3 for gap in map(relative_gap, actual, expected))
        assert torch.equal(actual[0], expected[0]) == (algorithm == "dense")


@pytest.mark.parametrize("algorithm", ["fastest", "auto"])
def test_a_trial_is_held_before_a_capture_and_never_inside_one(cuda, algorithm, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", algorithm == "auto")
    (layer, x), (dense, _) = build(cuda, algorithm=algorithm), build(cuda, algorithm="dense")
    assert largest_error(output_and_gradients(layer, x), layer, x) < 1e-5
    with torch.no_grad():
        run(layer, x), run(dense, x[:1])
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            run(layer, x), run(layer, x[:1])
        reasons = [which_algorithm(layer, batch).reason for batch in (x, x[:1])]
    assert ["times the speed of dense" in reason for reason in reasons] == [True, False]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("stride", [(1, 1), (2, 1), (2, 2)], ids=str)
def test_random_shapes_with_scratch_that_starts_as_nan(cuda, stride, seed):
    draw = random.Random(seed)
    for _ in range(8):
        layer, _ = build(cuda, stride=stride, padding=(draw.randint(0, 3), draw.randint(0, 3)))
        size = draw.randint(3, 40), draw.randint(3, 40)
        x = torch.randn(draw.randint(1, 6), layer.in_type.size, *size, device=cuda)
        torch.cuda.empty_cache()
        for numbers in 2**26, 2**17:  # Freed at once, so that each of torch's pools reuses it.
            torch.full((numbers,), torch.nan, device=cuda)
        assert largest_error(output_and_gradients(layer, x), layer, x) < 1e-5


def test_a_card_that_is_not_the_current_one(cuda):
    if torch.cuda.device_count() < 2:
        pytest.skip("torch finds only one CUDA device")
    layer, x = build(torch.device("cuda", 1))
    assert largest_error(output_and_gradients(layer, x), layer, x) < 1e-5
