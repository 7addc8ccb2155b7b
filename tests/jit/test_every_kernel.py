"""Each kernel once, on two threads, against float64. It is short enough for an emulator."""

import copy

import pytest
import torch
from fourier_layers import check_every_plan
from fourier_reference import Case, assert_matches, running
from support import ESCNN, run, with_random_bias
from test_kernel_dimensions import check, plan_of

from filtra_escnn import export
from filtra_escnn._fourier.cpu import rule
from filtra_escnn._jit import runtime
from filtra_escnn._jit.compiler import runnable_targets
from filtra_escnn._native import suitable

pytestmark = pytest.mark.slow
nn, FIELDS = ESCNN.nn, ESCNN.regular(ESCNN.space("C4"), 3)


@pytest.fixture(params=runnable_targets(), ids=lambda target: target.name)
def called(request, monkeypatch):
    """The names of the kernels that have run."""
    names, run = set(), runtime.run
    monkeypatch.setattr(runtime, "run", lambda *a, **k: names.add(a[0]) or run(*a, **k))
    monkeypatch.setattr(suitable, "FEWEST_VALUES", 0)
    with running(request.param, threads=2):
        yield names


def test_tiles_of_every_height_in_both_formats(called):
    last = dict.fromkeys(["x_format", "grad_format"], torch.channels_last)
    for fields in range(1, 10):
        formats = last if fields % 2 else {}
        Case(in_orbits=10 - fields, out_orbits=fields, size=(3, 2 + fields), **formats).check()
    assert called >= {"forward", "gradients"}


def test_a_stride_and_a_kernel_whose_sums_spill_to_the_stack(called):
    Case(order=8, out_orbits=9, kernel_size=5, size=(9, 14), stride=(2, 2)).check()
    assert called >= {"forward", "gradients"}


def test_one_pixel(called):
    Case(in_orbits=19, out_orbits=11, size=(3, 3), padding=(0, 0), batch=1).check()
    assert called >= {"forward", "gradients"}


def test_each_pass_over_a_volume(called):
    check(plan_of(3, 3), 2, (4, 5, 6), stride=(2, 1, 1), threads=2)
    assert called == {"pack", "forward", "input_gradient", "weight_gradient", "gradients"}


@pytest.mark.parametrize("group, basis", [("C8", "harmonic"), ("D8", "filtra-smooth")])
def test_every_plan_of_mixed_fields(called, group, basis):
    layer = ESCNN.layer(group, basis, algorithm="fourier")
    check_every_plan(layer, torch.randn(2, layer.in_type.size, 6, 7))
    assert called >= {"forward", "gradients"}


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = with_random_bias(nn.R2Conv(FIELDS, FIELDS, 3, padding=1, basis="filtra"))

    def forward(self, x):
        return (run(self.layer, x) + x).relu()


def test_a_fast_export_with_its_bias_sum_and_relu(called):
    model, x = Block().eval(), torch.randn(2, FIELDS.size, 7, 9)
    fast, exact = export(model, x, algorithm="fourier"), copy.deepcopy(model).double()
    assert "aten" not in fast.code and called
    for layout in torch.contiguous_format, torch.channels_last:
        assert_matches(fast(x.contiguous(memory_format=layout)), exact(x.double()))


def test_a_run_with_a_pool_in_its_layer(called, monkeypatch):
    monkeypatch.setattr(rule, "why_slower", lambda problem, expands: None)
    model = nn.SequentialModule(Block().layer, nn.ELU(FIELDS), Block().layer)
    model.add_module("pool", nn.PointwiseMaxPool(FIELDS, 2))
    fast = export(model.eval(), x := torch.randn(2, FIELDS.size, 7, 21), algorithm="fourier")
    assert_matches(fast(x), run(model.double(), x.double()))
    assert "run" in called


@pytest.mark.parametrize(
    "module, kernel",
    [
        (nn.PointwiseMaxPool(FIELDS, 3, 2, 1), "max_pool"),
        (nn.PointwiseAvgPool(FIELDS, 3, 2, 1), "resample_gradient"),
        (nn.R2Upsampling(FIELDS, 2), "resample_gradient"),
        (nn.InnerBatchNorm(FIELDS), "batch_norm"),
        (nn.FourierELU(FIELDS.gspace, 3, [(0,), (1,), (2,)], type="regular", N=4), "sampled"),
    ],
    ids=["max", "mean", "upsampling", "norm", "sampled"],
)
def test_the_other_operators(called, module, kernel):
    def results(module, x):
        y = run(module, x.requires_grad_())
        return y, *torch.autograd.grad(y, x, y.detach().cos()), *module.state_dict().values()

    x = torch.randn(3, FIELDS.size, 9, 11)
    exact = results(copy.deepcopy(module).double(), x.double())
    for ours, theirs in zip(results(copy.deepcopy(module), x), exact, strict=True):
        assert_matches(ours, theirs)
    assert kernel in called
