"""Choosing a layer's convolver by trial: each candidate is checked against dense, and timed."""

import math
import time
import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from .._basis.basis import Layer, without_autocast
from .._fourier.backends import BACKENDS
from .._fourier.plan import Plan
from .._fourier.problem import is_channels_last
from .._torch import is_eager, is_ordinary, is_recording, may_be_recomputed
from .convolvers import Convolver

MAX_TRIALS = 16  # For each layer. After them, the rule chooses.
ROUNDS, SAMPLE_SECONDS = 3, 1e-3
# Of the largest entry, with room for the rounding of both sides. A GPU takes float32 as TF32.
TOLERANCES = {torch.float64: 1e-5, torch.float32: 6e-3, torch.float16: 6e-3, torch.bfloat16: 4e-2}

Step = Callable[[], tuple[Tensor, ...]]


class Winner(NamedTuple):
    plan: Plan | None  # None stands for dense.
    reason: str


class Trials:
    """A layer's winners. Inputs share one if their batches and their pixels are alike in number."""

    def __init__(self, dense: Convolver, algorithm: str) -> None:
        self._dense, self._algorithm = dense, algorithm
        self._winners: dict[Hashable, Winner | None] = {}

    def winner(
        self,
        layer: Layer,
        x: Tensor,
        plans: Sequence[Plan],
        convolver_of: Callable[[Plan], Convolver | str],
    ) -> Winner | None:
        """None leaves the choice to the rule."""
        # A graph may serve any shape, and the two passes of a checkpoint have to choose alike.
        if is_recording() or may_be_recomputed() or not is_ordinary(x) or not x.numel():
            return None
        backend = BACKENDS.get(x.device.type)
        if backend is None or backend.is_deterministic():
            return None
        if self._algorithm != "fastest" and not (
            self._algorithm == "auto" and backend.asks_for_trials()
        ):
            return None
        sizes = len(x).bit_length(), math.prod(x.shape[2:]).bit_length()
        mode = layer.training, torch.is_grad_enabled(), x.requires_grad, torch.get_num_threads()
        key = sizes, is_channels_last(x), x.dtype, x.device, mode, backend.settings()
        if key not in self._winners and len(self._winners) < MAX_TRIALS and is_eager():
            found = [c for c in map(convolver_of, plans) if not isinstance(c, str)]
            if found:
                winner = None  # Then the rule chooses, for later calls too.
                if not backend.is_capturing():
                    with suppress(torch.OutOfMemoryError):  # A trial holds more than a call.
                        winner = _trial(layer, x, self._dense, found)
                self._winners[key] = winner
        return self._winners.get(key)


def _trial(layer: Layer, x: Tensor, dense: Convolver, others: list[Convolver]) -> Winner | None:
    weights = layer.weights
    if not is_ordinary(weights):
        return None
    inputs = _StandIns(layer, weights, x, dense)
    steps = {dense: inputs.step(dense)}
    expected = steps[dense]()
    for convolver in others:
        try:
            steps[convolver] = inputs.step(convolver)
            gap = largest_gap(steps[convolver](), expected)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Such as a kernel that does not compile for this card.
            return _disqualified(f"the kernel fails here ({type(error).__name__}: {error})")
        if not gap <= TOLERANCES[expected[0].dtype]:
            return _disqualified(f"the kernel's results differ from dense ones here, by {gap:.2g}")
    del expected
    seconds = dict.fromkeys(steps, math.inf)
    for _ in range(ROUNDS):  # They take turns, so that a busy moment slows them alike.
        for convolver, step in steps.items():
            seconds[convolver] = min(seconds[convolver], _seconds(step, x.device))
    best = min(others, key=seconds.__getitem__)
    speed = seconds[dense] / seconds[best]
    reason = f"in a trial, the kernel ran at {speed:.2f} times the speed of dense"
    return Winner(best.plan if speed > 1 else None, reason)


class _StandIns:
    """Random tensors like the call's. Its own may be zero or NaN, and autograd may watch them."""

    def __init__(self, layer: Layer, weights: Tensor, x: Tensor, dense: Convolver) -> None:
        self._layer, self._generator = layer, torch.Generator(x.device).manual_seed(0)
        self._x = self._like(x)
        self._weights = self._like(weights) if dense.basis.takes_any_weights else weights
        bias = layer.bias
        with without_autocast(weights):
            self._bias = None if bias is None else self._like(dense.basis.bias(layer, bias))
        self._upstream: Tensor | None = None

    def _like(self, tensor: Tensor) -> Tensor:
        values = torch.empty_like(tensor).normal_(generator=self._generator)
        return values.requires_grad_(tensor.requires_grad and torch.is_grad_enabled())

    def step(self, convolver: Convolver) -> Step:
        """What each call will do, with its backward pass: the output, then the gradients."""
        x, weights, bias = self._x, self._weights, self._bias

        def operand() -> Tensor:
            with without_autocast(weights):
                return convolver.operand(self._layer, weights)

        if x.is_cpu and not (self._layer.training or torch.is_grad_enabled()):
            packed = convolver.pack(kept := operand())
            return lambda: (convolver.convolve(x, kept, bias, packed),)

        def step() -> tuple[Tensor, ...]:
            y = convolver.convolve(x, operand(), bias)
            if not y.requires_grad:
                return (y,)
            if self._upstream is None:
                self._upstream = self._like(y.detach())
            sources = [t for t in (x, weights, bias) if t is not None and t.requires_grad]
            with torch.autocast(x.device.type, enabled=False):  # As a backward pass is run.
                return y.detach(), *torch.autograd.grad(y, sources, self._upstream)

        return step


def largest_gap(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """Each pair's, relative to the largest entry expected. It is NaN if any entry is."""
    gaps = [
        ((ours - theirs).abs().max() / theirs.abs().max()).float().where(ours.ne(theirs).any(), 0)
        for ours, theirs in zip(actual, expected, strict=True)
    ]
    return float(torch.stack(gaps).max())


def _disqualified(reason: str) -> Winner:
    warnings.warn(f"a layer runs the dense convolution, because {reason}", stacklevel=2)
    return Winner(None, reason)


def _seconds(step: Step, device: torch.device) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize(device)
    start, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - start < SAMPLE_SECONDS:
        step()
        calls += 1
    synchronize(device)
    return (time.perf_counter() - start) / calls
