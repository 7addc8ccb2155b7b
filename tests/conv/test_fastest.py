"""algorithm="fastest": what is timed and when, and what a trial leaves alone."""

import copy
import pickle
import time
from contextlib import contextmanager

import pytest
import torch
from escnn import gspaces
from support import ESCNN, Plain, images, run
from torch.utils.checkpoint import checkpoint

from filtra_escnn import convert, use_basis, which_algorithm
from filtra_escnn._conv import fastest
from filtra_escnn._conv.convolvers import Dense
from filtra_escnn._fourier.backends import BACKENDS
from filtra_escnn._fourier.cpu import rule
from filtra_escnn._fourier.cpu.backend import Cpu, _CpuKernels


class Clock:
    """By it, a step takes a second in the kernel and `dense` seconds in torch's convolution."""

    def __init__(self, monkeypatch):
        self.dense, self.now, self.trials = 3, 0, 0
        convolve, fill, trial = Dense.convolve, _CpuKernels.fill, fastest._trial

        def timed_convolve(*arguments):
            self.now += self.dense
            return convolve(*arguments)

        def timed_fill(kernels, unknown, parts, bias):
            is_forward = unknown == ("x" if kernels.problem.transposed else "y")
            self.now += is_forward * self.cost(kernels.problem.plan)
            fill(kernels, unknown, parts, bias)
            self.after(unknown, parts[unknown])

        def watched_derivatives(kernels, *arguments, derivatives=_CpuKernels.derivatives):
            by_x, by_rows = derivatives(kernels, *arguments)
            self.after("x", by_x), self.after("rows", by_rows)
            return by_x, by_rows

        def counted_trial(*arguments):
            self.trials += 1
            return trial(*arguments)

        self.perf_counter, self.cost, self.after = lambda: self.now, lambda plan: 1, lambda *_: None
        monkeypatch.setattr(Dense, "convolve", timed_convolve)
        monkeypatch.setattr(_CpuKernels, "fill", timed_fill)
        monkeypatch.setattr(_CpuKernels, "derivatives", watched_derivatives)
        monkeypatch.setattr(fastest, "_trial", counted_trial)
        monkeypatch.setattr(fastest, "time", self)
        monkeypatch.setattr(rule, "LEAST_WORK", dict.fromkeys([False, True], 10**7))


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


def small_layer(**options):
    """Under the clock, the rule gives it to dense."""
    return ESCNN.layer(**{"algorithm": "fastest", **options})


def seconds_of_a_call(clock, module, x):
    before = clock.now
    module(x)
    return clock.now - before


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("autocast", [False, True])
def test_with_the_real_clock_it_gives_the_results_of_dense(host, training, autocast):
    assert fastest.time is time
    layer = host.layer(algorithm="fastest").train(training)
    dense = copy.deepcopy(layer)
    dense.algorithm = "dense"
    x = torch.randn(2, layer.in_type.size, 7, 7)
    with torch.inference_mode(not training), torch.autocast("cpu", enabled=autocast):
        gap = fastest.largest_gap([run(layer, x).detach()], [run(dense, x).detach()])
        assert "times the speed of dense" in which_algorithm(layer, x).reason
    assert gap < (2e-2 if autocast else 1e-5)


@pytest.mark.parametrize("dense, algorithm", [(3, "fourier"), (0.5, "dense")])
def test_the_winner_runs_and_is_kept(clock, dense, algorithm):
    layer, clock.dense = small_layer(), dense
    x = images(layer)
    reason = f"in a trial, the kernel ran at {dense:.2f} times the speed of dense"
    assert which_algorithm(layer, x) == (algorithm, reason)
    assert seconds_of_a_call(clock, Plain(layer).eval().train(), x) == min(dense, 1)
    with torch.autograd.profiler.profile():
        assert seconds_of_a_call(clock, Plain(layer), x) == min(dense, 1)
    assert clock.trials == 1


@pytest.mark.parametrize(
    "kind, space, options",
    [
        ("Linear", gspaces.no_base_space(ESCNN.space("D4").fibergroup), {}),
        ("R2Conv", ESCNN.space("C4"), {"kernel_size": 3, "stride": 2, "isotropic": True}),
        ("R2ConvTransposed", ESCNN.space("C4"), {"kernel_size": 3, "stride": 2}),
        ("R3Conv", gspaces.rot2dOnR3(4), {"kernel_size": 3}),
    ],
    ids=["Linear", "isotropic", "transposed", "R3Conv"],
)
def test_every_kind_of_layer_holds_trials(clock, kind, space, options):
    fields = ESCNN.regular(space, 2)
    layer = getattr(ESCNN.nn, kind)(fields, fields, basis="filtra", algorithm="fastest", **options)
    x = images(layer)
    y = run(layer, x)
    assert clock.trials == 1 and which_algorithm(layer, x).algorithm == "fourier"
    layer.algorithm = "dense"
    torch.testing.assert_close(y, run(layer, x))


@pytest.mark.parametrize("best", [0, 1])
def test_each_plan_is_a_candidate(clock, best):
    layer = small_layer(group="C8", basis="filtra-smooth")
    plans = layer._convolution.plans
    clock.cost = lambda plan: 1 if plan == plans[best] else 2
    assert layer._convolution.choose(layer, images(layer), False)[0].plan == plans[best]


def test_a_trial_leaves_gradients_hooks_and_random_numbers_alone(clock):
    layer, seen = small_layer(), []
    x = images(layer).requires_grad_()
    for tensor in x, *layer.parameters():
        tensor.register_hook(seen.append)
    layer.register_forward_hook(lambda *_: seen.append("forward"))
    state, before = torch.get_rng_state(), copy.deepcopy(layer.state_dict())
    run(layer, x)
    assert clock.trials == 1 and seen == ["forward"]
    assert all(tensor.grad is None for tensor in (x, *layer.parameters()))
    assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(layer.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("value", [0, torch.nan])
@pytest.mark.parametrize(
    "part, fault, words",
    [
        (None, None, "3.00 times"),
        ("y", lambda result: result.view(-1)[5].add_(result.max() / 10), "differ"),
        ("x", lambda result: result.mul_(1.1), "differ"),
        ("rows", lambda result: result.fill_(torch.nan), "differ"),
        ("rows", lambda result: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_kernel_that_is_wrong_or_fails_loses_whatever_the_input(
    clock, recwarn, part, fault, words, value
):
    layer = small_layer()
    torch.nn.init.constant_(layer.weights, value)
    x = images(layer).fill_(value).requires_grad_()
    clock.after = lambda unknown, result: unknown == part and fault(result)
    algorithm, reason = which_algorithm(layer, x)
    assert algorithm == ("dense" if part else "fourier") and words in reason
    assert [words in str(warning.message) for warning in recwarn] == [True] * bool(part)


def test_a_trial_that_runs_out_of_memory_leaves_the_choice_to_the_rule(clock):
    def run_out(*_):
        raise torch.OutOfMemoryError

    layer, clock.after = small_layer(), run_out
    for _ in range(2):
        assert "too small" in which_algorithm(layer, images(layer)).reason
    assert clock.trials == 1


def test_varying_shapes_cost_a_bounded_number_of_trials(clock, monkeypatch):
    monkeypatch.setattr(fastest, "MAX_TRIALS", 3)
    layer = small_layer()
    for batch, size in (4, 8), (7, 11), (5, 9):
        run(layer, images(layer, size, batch))
    assert clock.trials == 1
    choices = [which_algorithm(layer, images(layer, size, 1)) for size in (2, 4, 6, 2)]
    assert [choice.algorithm for choice in choices] == ["fourier", "fourier", "dense", "fourier"]
    assert clock.trials == 3 and choices[2].reason.startswith("it is not timed here")


@contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    "call",
    [
        lambda model, x: deterministic()(model)(x),
        lambda model, x: torch.compile(model, backend="eager", fullgraph=True)(x),
        lambda model, x: torch.func.vmap(model)(x[None]),
        lambda model, x: checkpoint(model, x, use_reentrant=False),
    ],
    ids=["deterministic", "compile", "vmap", "checkpoint"],
)
def test_where_nothing_may_be_timed_the_rule_chooses(clock, call):
    model = Plain(small_layer())
    x = images(model.layer)
    for trials in 0, 1:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Dense, "convolve", lambda self, x, *operands: x * 0)
            assert not call(model, x).any() and clock.trials == trials
        model(x)


def test_a_capture_times_nothing_and_runs_an_earlier_winner(clock, monkeypatch):
    model = Plain(small_layer())
    warm, cold = images(model.layer), images(model.layer, 3)
    model(warm)
    monkeypatch.setattr(Cpu, "is_capturing", lambda self: True)
    assert [seconds_of_a_call(clock, model, x) for x in (cold, warm)] == [3, 1]
    assert clock.trials == 1


def test_auto_holds_trials_where_the_back_end_asks_unless_the_kernel_is_unsafe(clock, monkeypatch):
    layer = small_layer(algorithm="auto")
    x = images(layer)
    assert which_algorithm(layer, x).algorithm == "dense" and not clock.trials
    monkeypatch.setattr(Cpu, "asks_for_trials", lambda self: True)
    assert which_algorithm(layer, x).algorithm == "fourier"
    monkeypatch.setattr(Cpu, "why_unsafe", lambda self, problem: "it would overflow")
    assert which_algorithm(layer, x) == ("dense", "it would overflow")


def test_on_cuda_the_flags_of_cudnn_decide_and_a_change_is_noticed(monkeypatch):
    cuda = BACKENDS["cuda"]
    seen = [cuda.settings()]
    for flag, question in (
        ("benchmark", cuda.asks_for_trials),
        ("deterministic", cuda.is_deterministic),
    ):
        assert not question()
        monkeypatch.setattr(torch.backends.cudnn, flag, True)
        assert question()
        seen.append(cuda.settings())
    assert len(set(seen)) == 3


def test_blocks_conversion_and_pickles_carry_it(host):
    with use_basis("harmonic", algorithm="fastest"):
        layer = host.layer(basis=None)
    converted, _ = convert(host.layer(basis="harmonic"), "filtra-full", algorithm="fastest")
    for model in layer, converted:
        x = torch.randn(2, model.in_type.size, 5, 5)
        y, opened = run(model, x), pickle.loads(pickle.dumps(model))
        assert opened.algorithm == "fastest"
        torch.testing.assert_close(run(opened, x), y, rtol=1e-4, atol=1e-4)
