"""The back end that defines the results, and that the others are tested against."""

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight

from .backend import Backend
from .plan import Plan
from .problem import Problem
from .rule import Call


def dense_filter(rows: Tensor, plan: Plan) -> Tensor:
    """The mean of ρ_out(g) (T_g K) ρ_in(g)⁻¹, where K holds the generators' rows and zeros."""
    group, elements = plan.group, np.arange(plan.group.order)
    modes = np.concatenate([mode.filters for mode in plan.modes])
    irreps = [group.irrep(mode.irrep) for mode in plan.modes]
    moves = [
        np.linalg.pinv(modes) @ block_diag(*(psi[g].T for psi in irreps)) @ modes for g in elements
    ]
    on_taps = rows.new_tensor(np.array(moves))
    by_group = rows.flatten(2).unflatten(0, (plan.groups, -1))
    kernel = rows.new_zeros(plan.groups, plan.out_size, plan.in_size, plan.kernel_size**2)
    for target in plan.targets:
        generators = plan.generators(target)
        outs = rows.new_tensor(target.kind.at(group, elements)[:, :, generators])
        outs = outs * target.kind.size / len(generators) / group.order
        for source in plan.sources:
            ins = rows.new_tensor(source.kind.at(group, group.inverse))
            given = by_group[:, plan.filter_rows(target)][:, :, :, source.channels]
            block = torch.einsum("noaibp,gpq,gbd,gca->nocidq", given, on_taps, ins, outs)
            kernel[:, target.channels[:, :, None, None], source.channels] = block
    return kernel.view(-1, *plan.rows_shape[1:])


class Reference(Backend):
    def obstacle(self, x: Tensor) -> None:
        return None

    def multiplications(self, plan: Plan) -> int:
        return plan.groups * plan.out_size * plan.in_size * plan.kernel_size**2

    def why_slower(self, x: Tensor, call: Call) -> str:
        return "the reference writes out the dense filter"

    def run(self, problem: Problem, weights: Tensor | None = None) -> None:
        kernel, _, x, y, rows, bias, (plan, stride, padding) = problem
        weight, pull_back, *_ = torch.func.vjp(lambda rows: dense_filter(rows, plan), rows)
        geometry = stride, padding, plan.dilation, plan.groups
        if kernel == "forward":
            y.copy_(torch.conv2d(x, weight, bias, *geometry))
        elif kernel == "input_gradient":
            x.copy_(conv2d_input(x.shape, weight, y, *geometry))
        else:
            rows.copy_(*pull_back(conv2d_weight(x, weight.shape, y, *geometry)))
