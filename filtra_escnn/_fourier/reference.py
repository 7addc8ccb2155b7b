"""The back end that defines the results, and that the others are tested against."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight

from .backend import Backend
from .plan import FourierPlan, Pair
from .problem import Problem


def dense_filter(rows: Tensor, plan: FourierPlan) -> Tensor:
    """W[out[h, a], in[h g, m], h.p] = rows[a, in[g, m], p]"""
    parts = []
    for h in range(plan.order):
        flips, turns = divmod(h, 4)
        source = np.empty(plan.in_channels.size, int)
        for g in range(plan.order):
            hg = 4 * (flips ^ g // 4) + (turns + (-1) ** flips * g) % 4  # F R = R^-1 F
            source[plan.in_channels[hg]] = plan.in_channels[g]
        parts.append((rows.flip(2) if flips else rows)[:, source].rot90(turns, (2, 3)))
    return torch.cat(parts)[np.argsort(plan.out_channels.ravel())]


class Reference(Backend):
    products = {4: 16, 8: 64}

    def obstacle(self, x: Tensor) -> None:
        return None

    def why_slower(self, x: Tensor, plan: FourierPlan, stride: Pair, padding: Pair) -> str:
        return "the reference writes out the dense filter"

    def run(self, problem: Problem) -> None:
        kernel, _, x, y, rows, bias, (plan, stride, padding) = problem
        weight, pull_back, *_ = torch.func.vjp(lambda rows: dense_filter(rows, plan), rows)
        if kernel == "forward":
            y.copy_(torch.conv2d(x, weight, bias, stride, padding))
        elif kernel == "input_gradient":
            x.copy_(conv2d_input(x.shape, weight, y, stride, padding))
        else:
            rows.copy_(*pull_back(conv2d_weight(x, weight.shape, y, stride, padding)))
