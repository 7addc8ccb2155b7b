"""The back end that defines the results, and that the others are tested against."""

import numpy as np
import torch
from scipy.linalg import block_diag

from filtra_escnn._fourier.backend import Backend, Kernels


def dense_filter(rows, plan):
    """The mean of ρ_out(g) (T_g K) ρ_in(g)⁻¹, where K holds the generators' rows and zeros."""
    group, elements = plan.group, np.arange(plan.group.order)
    modes = np.concatenate([mode.filters for mode in plan.modes])
    irreps = [group.irrep(mode.irrep) for mode in plan.modes]
    moves = [
        np.linalg.pinv(modes) @ block_diag(*(psi[g].T for psi in irreps)) @ modes for g in elements
    ]
    on_taps = rows.new_tensor(np.array(moves))
    by_group = rows.reshape(*rows.shape[:2], -1).unflatten(0, (plan.groups, -1))
    kernel = rows.new_zeros(plan.groups, plan.out_size, plan.in_size, plan.taps)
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
    device = "cpu"

    def kernels(self, problem):
        return ReferenceKernels(problem)

    def refusal(self, problem):
        return None

    def why_slower(self, problem, expands):
        return "the reference writes out the dense filter"

    def multiplications(self, plan):
        return plan.groups * plan.out_size * plan.in_size * plan.taps


class ReferenceKernels(Kernels):
    def fill(self, unknown, parts, bias):
        plan = self.problem.plan
        window = self.problem.stride, self.problem.padding, plan.dilation, plan.groups

        def convolve(x, rows):
            if x.dim() == 2:
                return torch.nn.functional.linear(x, dense_filter(rows, plan), bias)
            function = torch.conv2d if x.dim() == 4 else torch.conv3d
            return function(x, dense_filter(rows, plan), bias, *window)

        known = {name: parts[name] for name in ("x", "rows")}
        if unknown == "y":
            parts["y"].copy_(convolve(**known))
        else:
            start = torch.zeros_like(parts[unknown])
            pull_back = torch.func.vjp(lambda t: convolve(**known | {unknown: t}), start)[1]
            parts[unknown].copy_(*pull_back(parts["y"]))
