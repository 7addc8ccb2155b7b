"""The one place that decides whether a call may leave torch's dispatcher."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from filtra_escnn._torch import is_eager


def within(context):
    def call(function, x):
        with context():
            function(x)

    return call


WATCHERS = {
    "compile": lambda f, x: torch.compile(f, fullgraph=True, backend="eager")(x),
    "jit.trace": lambda f, x: torch.jit.trace(f, x, check_trace=False),
    "make_fx": lambda f, x: make_fx(f)(x),
    "vmap": lambda f, x: torch.vmap(f)(x),
    "grad": lambda f, x: torch.func.grad(f)(x),
    "functionalize": lambda f, x: torch.func.functionalize(f)(x),
    "forward mode": within(forward_ad.dual_level),
    "dispatch mode": within(lambda: FlopCounterMode(display=False)),
    "function mode": within(torch.overrides.BaseTorchFunctionMode),
    "default device": within(lambda: torch.device("cpu")),
    "profiler": within(torch.profiler.profile),
    "offloading": within(torch.autograd.graph.save_on_cpu),
    "checkpoint": lambda f, x: checkpoint(f, x, use_reentrant=False).backward(),
}


@pytest.mark.parametrize("name", WATCHERS)
def test_it_says_no_while_anything_watches(name):
    answers = []

    def function(x):
        answers.append(is_eager())
        return x.sin().sum()

    WATCHERS[name](function, torch.ones(2, requires_grad=True))
    assert answers and not any(answers)
    assert is_eager()


@pytest.mark.parametrize("context", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_it_says_yes_otherwise(context):
    with context():
        assert is_eager()


def test_it_leaves_a_ban_on_hooks_in_force():
    with torch.autograd.graph.disable_saved_tensors_hooks("banned"):
        assert is_eager()
        with pytest.raises(RuntimeError, match="banned"), torch.autograd.graph.save_on_cpu():
            pass
