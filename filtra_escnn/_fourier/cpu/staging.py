"""A layer of a fast export as steps of a longer native call."""

import torch

from ..._jit import runtime
from ..._jit.program import Step
from ..._native.channelwise_kernel import channelwise_step
from ..._native.stage import Places
from ..problem import Problem
from . import gradients, rule
from .matrices import matrices_of
from .schedule import Schedule


def joins_runs(problem: Problem) -> bool:
    """A small layer saves more by staying in a run than dense could, where that was measured."""
    return runtime.TARGET.lanes >= 8 or not rule.why_slower(problem, expands=False)


def can_halve(problem: Problem) -> bool:
    """Whether a max-pool of 2×2 pixels can be taken as the output is stored."""
    are_short = all(target.collect.nodes for target in matrices_of(problem.plan).targets)
    return are_short and len(problem.out_size) == 2 and not problem.transposed


def convolution_steps(
    problem: Problem, rectifies: bool, at: Places, halves: bool = False
) -> list[Step]:
    threads = runtime.threads_for(rule.values(problem))
    schedule = Schedule(problem, (False, False), runtime.TARGET, threads, halves)
    (x, *others), y, (weights, bias) = at.inputs, at.output, at.constants
    residual = others[0] if others else None
    if not problem.transposed:
        return schedule.forward(x, y, weights, bias, residual, rectifies)
    shape, activation = torch.Size(problem.shapes()["x"]), "relu" if rectifies else None
    ending = channelwise_step(shape, y, y, shift=bias, addend=residual, activation=activation)
    return [*gradients.of_input(schedule, y, x, weights, at.spare), ending]
