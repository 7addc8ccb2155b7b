"""`InnerBatchNorm` on fields that are cut into pieces, against the hosts' own code."""

import copy

import pytest
import torch
from module_cases import build, hosts_own_code
from support import ESCNN, images, relative_gap, run
from torch.testing import assert_close

from filtra_escnn import _torch
from filtra_escnn._hosts.modules import split_batch_norm

NORMS = "InnerBatchNorm", "InnerBatchNorm-untracked"


def batch_norm_elemt(x, weight, bias, mean, inverse, eps):
    return (x - mean[:, None]) * (inverse * weight)[:, None] + bias[:, None]


def batch_norm_backward_reduce(gradient, x, mean, *rest):
    return gradient.sum((0, 2)), (gradient * (x - mean[:, None])).sum((0, 2)), None, None


def batch_norm_backward_elemt(gradient, x, mean, inverse, weight, sums, products, count):
    slope = (products / count * inverse**2)[:, None]
    centred = gradient - (sums / count)[:, None] - (x - mean[:, None]) * slope
    return centred * (inverse * weight)[:, None]


@pytest.fixture
def always_split(device, monkeypatch):
    """The CPU lacks three of the kernels, so their formulas stand in for them there."""
    monkeypatch.setattr(split_batch_norm, "covers", lambda fields, vectors: _torch.is_eager())
    if device.type == "cpu":
        for formula in batch_norm_elemt, batch_norm_backward_reduce, batch_norm_backward_elemt:
            monkeypatch.setattr(torch, formula.__name__, formula)


def with_the_host(module, function):
    stock = copy.deepcopy(module)
    actual = function(module), module.state_dict()
    with hosts_own_code(stock):
        return actual, (function(stock), stock.state_dict())


@pytest.mark.parametrize("arrangement, size", [("uniform", 48), ("interleaved", 5)])
@pytest.mark.parametrize("name", NORMS)
def test_values_statistics_and_two_derivatives(device, always_split, host, name, arrangement, size):
    module = build(host, name, arrangement).to(device, torch.float64)
    x = images(module, size, dtype=torch.float64, device=device) + 3

    def derivatives(module):
        leaves = [x.requires_grad_(), *module.parameters()]
        twice = lambda: run(module, run(module, x).relu_().sin()).sin()  # noqa: E731
        plain = torch.autograd.grad(twice().sum(), leaves)
        first = torch.autograd.grad(twice().sum(), leaves, create_graph=True)
        second = torch.autograd.grad(sum(g.square().mean() for g in first), leaves)
        return twice(), plain, first, second

    assert_close(*with_the_host(module, derivatives), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("frozen", ["input", "parameters"])
def test_only_some_gradients_are_needed(device, always_split, frozen):
    module = build(ESCNN, NORMS[0], "uniform").to(device, torch.float64)
    module.requires_grad_(frozen != "parameters")
    x = images(module, dtype=torch.float64, device=device, requires_grad=frozen != "input")
    seeds = torch.randn(2, *x.shape, dtype=torch.float64, device=device)

    def gradients(module):
        y, leaves = run(module, x), [t for t in (x, *module.parameters()) if t.requires_grad]
        one = torch.autograd.grad(y, leaves, seeds[0], retain_graph=True)
        return one, torch.autograd.grad(y, leaves, seeds, is_grads_batched=True)

    assert_close(*with_the_host(module, gradients))


@pytest.mark.parametrize(
    "dtype, of_module, tolerance",
    [
        (torch.float32, torch.float32, 1e-5),
        (torch.bfloat16, torch.float32, 2e-2),
        (torch.float16, torch.float32, 3e-3),
        (torch.bfloat16, torch.bfloat16, 2e-2),
    ],
    ids=str,
)
def test_a_large_input_in_each_precision(cuda, never_waiting, dtype, of_module, tolerance):
    module = build(ESCNN, NORMS[0], "uniform").to(cuda, of_module)
    exact = copy.deepcopy(module).double()
    x = (images(module, 65, batch=17, device=cuda) + 20).to(dtype)
    assert split_batch_norm.covers(x.unflatten(1, (3, 8)), ())
    seed = (torch.randn_like(x) + x - 19).to(dtype)

    def results(module, x):
        y = run(module, x.requires_grad_())
        assert y.dtype == x.dtype
        gradients = torch.autograd.grad(y, [x, *module.parameters()], seed.to(y.dtype))
        norm = next(module.children())
        return [t.detach().double() for t in (y, *gradients, norm.running_mean, norm.running_var)]

    with never_waiting(), torch.autocast("cuda", dtype, enabled=dtype != of_module):
        actual = results(module, x)
    with hosts_own_code(exact):
        expected = results(exact, x.detach().double())
    assert all(gap < tolerance for gap in map(relative_gap, actual, expected))


def test_a_cuda_graph_splits_smaller_fields(cuda):
    module = build(ESCNN, NORMS[0], "uniform").to(cuda)
    eager, x = copy.deepcopy(module), images(module, 33, batch=9, device=cuda)
    with torch.no_grad(), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        assert split_batch_norm.covers(x.unflatten(1, (3, 8)), ())
        y = run(module, x)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert_close((y, module.state_dict()), (run(eager, x), eager.state_dict()))


def test_moving_the_statistics_spoils_no_earlier_graph(device, always_split):
    module = build(ESCNN, NORMS[0], "uniform").to(device, torch.float64)
    x = images(module, dtype=torch.float64, device=device, requires_grad=True)

    def gradient(module):
        with torch.overrides.BaseTorchFunctionMode():  # torch's own saves the running statistics.
            y = run(module, x)
        return torch.autograd.grad(run(module, y.sin()).sin().sum(), x)

    assert_close(*with_the_host(module, gradient))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("offset", [0, 1000])
def test_pooled_statistics_are_as_accurate_as_the_hosts(device, always_split, layout, offset):
    module = build(ESCNN, NORMS[0], "uniform").to(device)
    x = images(module, 96, batch=8, device=device).relu() + offset
    x = x.contiguous(memory_format=layout)

    def results(dtype):
        copied = copy.deepcopy(module).to(dtype)
        return run(copied, x.to(dtype)), next(copied.children()).running_var

    ours = results(torch.float32)
    with hosts_own_code(module):
        stock, exact = results(torch.float32), results(torch.float64)
    # Rounding the mean to float32 costs that much, whoever computes it.
    floor = 2e-7 * max(1, offset)
    for actual, hosts, expected in zip(ours, stock, exact, strict=True):
        assert relative_gap(actual, expected) < max(relative_gap(hosts, expected), floor)
