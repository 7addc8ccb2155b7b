"""When LLVM is loaded, and a machine on which it cannot compile or its code cannot run."""

import functools
from unittest import mock

import pytest
import torch
from fourier_reference import Case, why_dense
from support import ESCNN, python, run

import filtra_escnn
from filtra_escnn._jit import compiler, runtime

WIDE = Case(order=8, in_orbits=32, out_orbits=48, batch=8, size=(14, 14))
FAULTS = {
    "no llvmlite": lambda: mock.patch.dict("sys.modules", {"llvmlite.binding": None}),
    "another processor": lambda: mock.patch(
        "llvmlite.binding.get_process_triple", return_value="riscv64-unknown-linux-gnu"
    ),
    "no executable memory": lambda: mock.patch(
        "llvmlite.binding.check_jit_execution", side_effect=PermissionError("it is forbidden")
    ),
}


@pytest.fixture(params=FAULTS)
def cannot_compile(request, monkeypatch):
    monkeypatch.setattr(runtime, "compiler_for", compiler.compiler_for.__wrapped__)
    monkeypatch.setattr(
        runtime, "_why_unavailable", functools.cache(runtime._why_unavailable.__wrapped__)
    )
    with FAULTS[request.param]():
        runtime.why_unavailable()


def test_a_layer_runs_dense_and_says_why(cannot_compile):
    fields = ESCNN.regular(ESCNN.space("C4"), 32)
    layer, x = filtra_escnn.R2Conv(fields, fields, 3), torch.randn(8, 128, 14, 14)
    algorithm, reason = filtra_escnn.which_algorithm(layer, x)
    assert algorithm == "dense" and reason.startswith("llvmlite cannot compile the CPU kernel here")
    assert torch.equal(run(layer, x), layer.export()(x))


def test_a_pool_is_left_to_torch(cannot_compile, monkeypatch):
    monkeypatch.delattr(runtime, "run")
    x, fields = torch.randn(8, 128, 14, 14), ESCNN.regular(ESCNN.space("C4"), 32)
    assert torch.equal(run(ESCNN.nn.PointwiseMaxPool(fields, 2), x), torch.max_pool2d(x, 2))


def test_the_graph_does_not_break(cannot_compile):
    torch.compiler.reset()

    @torch.compile(fullgraph=True, backend="eager")
    def negate_if_dense(x):
        return -x if why_dense(x, WIDE.plan, (1, 1), (1, 1)) else x

    assert torch.equal(negate_if_dense(WIDE.x), -WIDE.x)


def test_asking_for_the_kernel_is_refused(cannot_compile):
    with pytest.raises(ValueError, match="cannot compile"):
        WIDE.fourier(*WIDE.operands)
    fields = ESCNN.regular(ESCNN.space("C4"), 1)
    layer = filtra_escnn.R2Conv(fields, fields, 3, algorithm="fourier")
    with pytest.raises(ValueError, match="cannot compile.*use algorithm='auto'"):
        filtra_escnn.which_algorithm(layer, torch.ones(1, 4, 5, 5))


LOADS = """
import sys, torch, filtra_escnn
from e2cnn import gspaces, nn
from torch._subclasses import FakeTensorMode

space = gspaces.Rot2dOnR2(8)
fields = nn.FieldType(space, [space.regular_repr] * 16)
layer = nn.R2Conv(fields, fields, 3, basis="filtra-smooth")
model = nn.SequentialModule(layer, nn.InnerBatchNorm(fields), nn.PointwiseMaxPool(fields, 2))
print("llvmlite" in sys.modules)
with FakeTensorMode(allow_non_fake_inputs=True):
    filtra_escnn.which_algorithm(layer, torch.empty(8, 128, 28, 28, device="cuda"))
print("llvmlite" in sys.modules)
for device in "meta", "cpu":
    x = nn.GeometricTensor(torch.ones(8, 128, 28, 28, device=device), fields)
    model.to_empty(device=device)(x)
    print("llvmlite" in sys.modules)
"""


def test_llvm_is_loaded_only_for_a_kernel_on_the_cpu():
    assert python("-c", LOADS).split() == ["False", "False", "False", "True"]
