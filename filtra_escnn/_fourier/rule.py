"""The fixed rule that says where the CPU kernel beats a dense convolution.

Costs are counted in multiplications of the dense convolution. The constants were fitted to
the sweep in benchmarks/fourier_rule.py, and lean towards dense.
"""

from torch import Tensor

from .plan import FourierPlan, Pair

PRODUCTS = {4: 5, 8: 11}  # for each 4×4 or 8×8 block of the dense filter
GATHER_COST = 6  # for each operand that is made from the input
WEIGHT_COST = 24  # for each operand that is made from the weights
COPY_COST = 32  # for each number of the input and the output
CALL_COST = 12_000_000


def why_slower(x: Tensor, plan: FourierPlan, stride: Pair, padding: Pair) -> str | None:
    batch, in_channels, height, width = x.shape
    out_height, out_width = plan.output_size((height, width), stride, padding)
    outputs = batch * plan.order * plan.out_orbits * out_height * out_width
    dense = outputs * in_channels * plan.kernel_size**2
    if dense <= CALL_COST:
        return "the convolution is too small to repay the call to the kernel"

    # Where the output is narrower than the input, the kernel computes columns that it then drops.
    pixels = batch * out_height * max(out_width, (width + stride[1] - 1) // stride[1])
    terms = PRODUCTS[plan.order] * plan.in_orbits * plan.kernel_size**2
    kernel = terms * (pixels * (plan.out_orbits + GATHER_COST) + WEIGHT_COST * plan.out_orbits)
    kernel += COPY_COST * (x.numel() + outputs)
    if dense <= kernel + CALL_COST:
        return "there are too few channels or pixels to repay the Fourier transforms"
    return None
