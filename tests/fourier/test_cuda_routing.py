"""Which convolution a layer on CUDA takes and in which precision, on fake tensors."""

import os
import sys

import pytest
import torch
from fourier_reference import Case, refusal
from support import ESCNN, images, python, run
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from triton_without_a_card import settings

from filtra_escnn import which_algorithm
from filtra_escnn._fourier.call import settings as rule_settings
from filtra_escnn._fourier.cuda import backend as cuda

needs_triton = pytest.mark.skipif(not cuda.HAS_TRITON, reason="Triton is not installed")
CASE = Case()


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        self.names.add(operator.overloadpacket.__name__)
        return operator(*arguments, **keywords or {})


@pytest.fixture
def fake_cuda():
    with FakeTensorMode(), torch.no_grad():
        yield torch.device("cuda")


@pytest.fixture
def hopper(fake_cuda, monkeypatch):
    monkeypatch.setattr(cuda, "_capability", lambda device: 90)
    monkeypatch.setattr(cuda, "_start_triton", lambda: None)
    return fake_cuda


def wide_layer(algorithm, device, fields=16, size=3, batch=512, stride=1, dtype=None):
    fields = ESCNN.regular(ESCNN.space("D8"), fields)
    options = {"basis": "filtra", "algorithm": algorithm, "device": device, "initialize": False}
    layer = ESCNN.nn.R2Conv(fields, fields, size, stride=stride, dtype=dtype, **options)
    return layer, images(layer, 27, batch=batch, device=device, dtype=dtype)


@needs_triton
@pytest.mark.parametrize(
    "algorithm, operator", [("fourier", "fourier_conv2d"), ("auto", "convolution")]
)
def test_on_an_unmeasured_card_only_fourier_takes_the_kernel(
    fake_cuda, monkeypatch, algorithm, operator
):
    monkeypatch.setattr(cuda, "_capability", lambda device: 80)
    layer, x = wide_layer(algorithm, fake_cuda)
    with Operators() as seen:
        y = run(layer, x)
    assert seen.names & {"fourier_conv2d", "convolution"} == {operator}
    assert y.is_cuda and y.shape == layer.evaluate_output_shape(x.shape)


@needs_triton
@pytest.mark.parametrize("has_backward", [False, True])
@pytest.mark.parametrize(
    "options, reason",
    [
        ({}, "it is faster"),
        ({"size": 5, "dtype": torch.bfloat16}, "it is faster"),
        ({"batch": 8}, "too small"),
        ({"size": 1, "batch": 2048}, "1×1"),
        ({"fields": 2, "batch": 32768}, "cuDNN is about as fast"),
        ({"stride": 2, "batch": 2048}, "stride"),
        ({"batch": 2**18}, "too many pixels"),
        ({"size": 5, "dtype": torch.float16}, "overflow"),
    ],
    ids=str,
)
def test_on_hopper_auto_takes_the_kernel_where_it_wins(hopper, options, reason, has_backward):
    layer, x = wide_layer("auto", hopper, **options)
    with torch.set_grad_enabled(has_backward):
        assert reason in which_algorithm(layer, x).reason


@needs_triton
def test_a_choice_is_made_again_when_a_setting_that_it_depends_on_changes(fake_cuda, monkeypatch):
    seen = [rule_settings(fake_cuda)]
    with torch.enable_grad():
        seen.append(rule_settings(fake_cuda))
    with settings("float32"):
        seen.append(rule_settings(fake_cuda))
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device: device == "cuda")
    for dtype in torch.float16, torch.bfloat16:
        monkeypatch.setattr(torch, "get_autocast_dtype", lambda device, dtype=dtype: dtype)
        seen.append(rule_settings(fake_cuda))
    assert len(set(seen)) == 5


@needs_triton
def test_auto_runs_dense_where_triton_cannot_start(fake_cuda, monkeypatch):
    from triton.runtime import driver

    def active(_):
        raise RuntimeError("no C compiler")

    monkeypatch.setattr(cuda, "_capability", lambda device: 90)
    monkeypatch.setattr(cuda, "_start_triton", cuda._start_triton.__wrapped__)
    monkeypatch.setattr(type(driver), "active", property(active), raising=False)
    algorithm, reason = which_algorithm(*wide_layer("auto", fake_cuda))
    assert algorithm == "dense" and "no C compiler" in reason


@needs_triton
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_sets_the_dtype(fake_cuda, monkeypatch, dtype):
    layer, x = wide_layer("fourier", fake_cuda)
    with monkeypatch.context() as card:  # Without one, autocast turns itself off.
        card.setattr(torch.cuda, "is_available", lambda: True)
        card.setattr(torch.cuda, "is_bf16_supported", lambda: True)
        autocast = torch.autocast("cuda", dtype)
    with autocast:
        assert run(layer, x).dtype == dtype
    assert run(layer, x).dtype == torch.float32


@needs_triton
def test_obstacles_are_named(fake_cuda, monkeypatch):
    x = torch.empty(2, 8, 5, 6, device=fake_cuda)
    assert refusal(x) is None
    assert "float64" in refusal(x.double())
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    assert "capability 8.0" in refusal(x)
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert "ROCm" in refusal(x)


def test_without_triton_fourier_says_so(fake_cuda, monkeypatch):
    monkeypatch.setattr(cuda, "HAS_TRITON", False)
    with pytest.raises(ValueError, match="needs Triton"):
        run(*wide_layer("fourier", fake_cuda))
    assert which_algorithm(*wide_layer("auto", fake_cuda)).algorithm == "dense"


@pytest.mark.parametrize("name", ["", "_input_gradient", "_weight_gradient"])
def test_each_operator_has_a_cuda_kernel(name):
    operator = getattr(torch.ops.filtra_escnn, f"fourier_conv2d{name}").default
    assert operator.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeExplicitAutograd)


@needs_triton
def test_the_operators_refuse_what_the_kernels_cannot_index_or_hold():
    assert "bfloat16, and the input is torch.float64" in cuda.Cuda().refusal(
        CASE.problem(torch.float64)
    )
    x = torch.empty(2, 8, 2**15, 2**15, device="meta")
    shapes = {"in_size": x.shape[2:], "out_size": x.shape[2:], "device": x.device}
    kernels = cuda.Cuda().kernels(Case(out_orbits=2).problem()._replace(**shapes))
    with settings("tf32"), pytest.raises(ValueError, match="2 images of 32768×32768"):
        kernels.solve("rows", x, x)


@needs_triton
def test_tf32_follows_both_of_torchs_interfaces_and_triton_is_imported_late():
    """In a new process, since the newer interface leaves the older one unreadable."""
    program = """
import sys, torch, filtra_escnn._fourier.ops
print("triton" in sys.modules)
from filtra_escnn._fourier.cuda.backend import precision_of
cudnn = torch.backends.cudnn
print(precision_of(torch.float32))
for owner, name, value in [
    (cudnn, "allow_tf32", False),
    (torch.backends.cuda.matmul, "allow_tf32", True),
    (cudnn, "allow_tf32", True),
]:
    setattr(owner, name, value)
    print(precision_of(torch.float32))
for value in sys.argv[1:]:
    cudnn.conv.fp32_precision = value
    print(precision_of(torch.float32))
"""
    newer = {"ieee": "tf32x3", "tf32": "tf32"} if hasattr(torch.backends.cudnn, "conv") else {}
    printed = python("-c", program, *newer, fresh=True, PYTHONPATH=os.pathsep.join(sys.path))
    assert printed.split() == ["False", "tf32", "tf32x3", "tf32x3", "tf32", *newer.values()]


@needs_triton
def test_the_triton_kernel_covers_what_it_was_written_for():
    def reason(plan, stride=(1, 1)):
        return cuda.Cuda().refusal(CASE.problem()._replace(plan=plan, stride=stride))

    seven, eight = (Case(kernel_size=size, size=(8, 8)).plan for size in (7, 8))
    assert reason(seven, (2, 1)) is None
    assert "up to 7, not 8" in reason(eight)
    assert "(1, 3)" in reason(seven, (1, 3))
    regular, mixed = ESCNN.regular(ESCNN.space("C8"), 2), ESCNN.mixed("C8")
    others = [(mixed, {}), (regular, {"groups": 2}), (regular, {"dilation": 2})]
    others.append((ESCNN.regular(ESCNN.space("C6"), 2), {}))
    for basis in "filtra-smooth", "harmonic":
        reasons = [
            reason(cuda.Cuda().best_plan(layer._convolution.plans))
            for t, options in [(regular, {}), *others]
            for layer in [ESCNN.nn.R2Conv(t, t, 3, basis=basis, algorithm="auto", **options)]
        ]
        assert reasons[0] is None and all("regular fields" in text for text in reasons[1:])
