"""The fixed rule that says where the CPU kernel beats a dense convolution.

Costs are picoseconds on two cores with AVX-512, fitted to the sweep in benchmarks/fourier_rule.py.
Each is a pair: for inference, and for a layer that makes its filter at each call, as in training.
"""

import functools

import torch

from ..._jit import runtime
from ..._torch import bfloat16_instructions, run_while_compiling
from ..keys import plan_from_key
from ..plan import Plan
from ..problem import Problem, product
from .matrices import matrices_of
from .proof import why_wrong
from .weights import weights_of

STEP_COST = 1.5  # An instruction of the other steps, in multiplications.
LEAST_WORK = 10_000, 100_000  # Below it, the kernel's matrices are not even made.
MARGIN = 120  # Dense must cost so many per cent of the kernel.
# For a processor on which nothing was timed. Winograd's method could save dense up to this factor.
SURE_SAVING = 4
# Under autocast, dense runs in 16 bits. These are the most that the instructions could gain.
AUTOCAST_SPEED = {"amx": 8, "avx512": 2, None: 1}[bfloat16_instructions()]
SMALL_IMAGE = 20480  # torch hands a convolution to oneDNN, unless it is of one image up to this.
MICROSECOND = 10**6


@run_while_compiling
def counts(key: str) -> tuple[int, int]:
    """The multiplications for each pixel, and the instructions of the other steps."""
    return _counts(plan_from_key(key))


@functools.lru_cache(maxsize=1024)
def _counts(plan: Plan) -> tuple[int, int]:
    matrices = matrices_of(plan)
    costs = [s.on_images.cost for s in matrices.sources] + [t.cost for t in matrices.targets]
    kinds = zip(costs, plan.sources + plan.targets, strict=True)
    return weights_of(plan).count, plan.groups * sum(c * len(f.channels) for c, f in kinds)


def work_per_pixel(plan: Plan) -> int:
    """In multiplications."""
    multiplications, steps = _counts(plan)
    return multiplications + int(STEP_COST * steps)


def values(problem: Problem) -> int:
    """The work, in values of a pool. One takes 16 products, and a weight takes 16 pixels."""
    return work_per_pixel(problem.plan) * (problem.batch * product(problem.out_size) + 16) // 16


@run_while_compiling
def why_unproven(key: str) -> str | None:
    return why_wrong(matrices_of(plan_from_key(key)))


@run_while_compiling
def cheapest(*keys: str) -> int:
    """Which of a layer's plans costs least. A narrow layer gains too little from a larger group."""
    order = sorted(keys, key=lambda key: work_per_pixel(plan_from_key(key)))
    return keys.index(next((key for key in order if not why_unproven(key)), order[0]))


def why_slower(problem: Problem, expands: bool) -> str | None:
    plan, target = problem.plan, runtime.TARGET
    entries = plan.groups * plan.taps * plan.in_size * plan.out_size
    pixels = problem.batch * product(problem.out_size)
    if target.name == "sse":
        return "the kernel has been measured to win only on x86 processors with AVX2"
    if pixels == 0 or entries * (pixels + 16) < LEAST_WORK[expands]:
        return "the convolution is too small to repay the call to the kernel"
    weights, steps = counts(plan.key)
    if target.name == "neon" and entries < SURE_SAVING * (weights + STEP_COST * steps):
        return "on Arm, the kernel saves too few multiplications to be sure of a gain"

    inputs, outputs = problem.numbers()
    is_nchw, narrower = (
        bool(problem.stride) and not problem.channels_last,
        16 // max(target.lanes, 8),
    )
    by_onednn, patches = _reaches_onednn(problem), entries // plan.out_size * pixels
    speed = AUTOCAST_SPEED if torch.is_autocast_enabled("cpu") else 1
    dense = [
        (MICROSECOND, 55, 280) if by_onednn else (MICROSECOND, 15, 100),
        (entries, 350, 3300),
        # The output channels are rounded up to whole vectors.
        (patches * (plan.out_size + -plan.out_size % 16) * narrower // (10 * speed), 44, 140),
        (inputs + outputs, 180, 650) if is_nchw else (inputs + outputs, 62, 410),  # Reordered.
        (0 if by_onednn or plan.taps == 1 else patches, 910, 2300),  # Copied out for BLAS.
        (inputs if problem.transposed else 0, 950, 1300),
    ]
    cells = _cells(problem)
    read = cells * product([min(plan.kernel_size, step) for step in problem.stride])
    read *= plan.groups * plan.in_size
    kernel = [
        (MICROSECOND, 20, 170),
        (weights, 110, 3800),
        (entries if plan.whole_filter else 0, 13, 2100),
        (weights * (cells + 16) * narrower // 10 if pixels > 1 else 0, 46, 160),
        (steps * (cells + 16) * narrower // 10, 72, 190),
        (read + outputs, 76, 250) if is_nchw else (read + outputs, 113, 380),
        (read if product(problem.stride) > 1 else 0, 120, 650),
    ]
    if 100 * _total(dense, expands) <= MARGIN * _total(kernel, expands):
        return "there are too few channels or pixels to repay the Fourier transforms"
    return None


def _total(items: list[tuple[int, int, int]], expands: bool) -> int:
    """Each item is a count, and its pair of costs."""
    return sum([item[0] * item[1 + expands] for item in items])


def _reaches_onednn(problem: Problem) -> bool:
    plan = problem.plan
    if not problem.stride:
        return False
    if problem.batch > 1 or plan.groups > 1 or plan.kernel_size > 3:
        return True
    if problem.transposed:  # Of a volume, torch counts only the first two sides.
        return plan.out_size * product(problem.out_size[:2]) > SMALL_IMAGE
    return plan.in_size * product(problem.in_size[:2]) > SMALL_IMAGE


def _cells(problem: Problem) -> int:
    """The pixels that it computes. Where the input is wider than the output, it drops some."""
    sides = zip(problem.out_size[1:], problem.in_size[1:], problem.stride[1:], strict=True)
    inner = [max(side, (length + step - 1) // step) for side, length, step in sides]
    return problem.batch * product(problem.out_size[:1]) * product(inner)
