"""The fixed rule that says where the CPU kernel beats a dense convolution.

Costs are counted in multiplications of the dense convolution. The constants were fitted to
the sweep in benchmarks/fourier_rule.py, and lean towards dense.
"""

from typing import NamedTuple

from .._torch import bfloat16_instructions, run_while_compiling
from .plan import Pair, Plan, plan_from_key
from .programs import programs_of

STEP_COST = 2.5  # for each load or store of the programs
COPY_COST = 16  # for each number of the input and the output
READ_COST = 32  # for each of the products' weights
DENSE_READ_COST = 24  # for each entry of the dense filter, which torch reorders unless it is 1×1
EXPANSION_COST = 64  # for each entry of a filter, and each of the products' weights, that is made
CALL_COST = {False: 2_000_000, True: 9_000_000}  # by whether the layer expands its weights
# Under autocast, dense runs in 16 bits. These are the most that the instructions could gain.
AUTOCAST_SPEED = {"amx": 8, "avx512": 2, None: 1}[bfloat16_instructions()]


class Call(NamedTuple):
    """A convolution's shapes. A transposed layer has those of the one that it transposes."""

    plan: Plan
    batch: int
    in_size: Pair
    out_size: Pair
    stride: Pair
    expands: bool  # Whether the layer makes its filter for this call.
    dense_speed: int = 1  # How many times as fast as in float32 the dense convolution runs.


@run_while_compiling
def counts(key: str) -> tuple[int, int]:
    """The multiplications, and the cost of everything, for each pixel."""
    programs = programs_of(plan_from_key(key))
    return programs.multiplications, programs.multiplications + int(STEP_COST * programs.steps)


@run_while_compiling
def cheapest(*keys: str) -> int:
    """Which of a layer's plans costs least. A narrow layer gains too little from a larger group."""
    costs = [counts(key)[1] for key in keys]
    return costs.index(min(costs))


def why_slower(call: Call) -> str | None:
    plan, batch, (height, width), (out_height, out_width), stride, expands, dense_speed = call
    entries = plan.groups * plan.out_size * plan.in_size * plan.kernel_size**2
    expansion = EXPANSION_COST * entries if expands else 0
    reading = DENSE_READ_COST if plan.kernel_size > 1 else 0
    dense = entries * (batch * out_height * out_width + reading) // dense_speed + expansion
    if dense <= CALL_COST[expands]:
        return "the convolution is too small to repay the call to the kernel"

    weights, per_pixel = counts(plan.key)
    # Where the output is narrower than the input, the kernel computes columns that it then drops.
    pixels = batch * out_height * max(out_width, (width + stride[1] - 1) // stride[1])
    numbers = plan.in_size * height * width + plan.out_size * out_height * out_width
    kernel = (
        (pixels + 7) * per_pixel + COPY_COST * batch * plan.groups * numbers + READ_COST * weights
    )
    if expands:
        kernel += EXPANSION_COST * weights + expansion * plan.rows_shape[0] // (
            plan.groups * plan.out_size
        )
    if dense <= kernel + CALL_COST[expands]:
        return "there are too few channels or pixels to repay the Fourier transforms"
    return None
