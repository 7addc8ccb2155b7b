"""A layer of a fast export as steps of a longer native call."""

import torch

from ..._jit import runtime
from ..._jit.program import Step
from ..._native.channelwise_kernel import channelwise_step
from ..._native.stage import Places
from ..problem import Problem
from . import gradients, rule
from .schedule import Schedule


def joins_runs(problem: Problem) -> bool:
    """A small layer saves more by staying in a run than dense could, where that was measured."""
    return runtime.TARGET.lanes >= 8 or not rule.why_slower(problem, expands=False)


def convolution_steps(problem: Problem, rectifies: bool, at: Places) -> list[Step]:
    schedule = Schedule(
        problem, (False, False), runtime.TARGET, runtime.threads_for(rule.values(problem))
    )
    (x, *others), y, (weights, bias) = at.inputs, at.output, at.constants
    residual = others[0] if others else None
    if not problem.transposed:
        return schedule.forward(x, y, weights, bias, residual, rectifies)
    shape, activation = torch.Size(problem.shapes()["x"]), "relu" if rectifies else None
    ending = channelwise_step(shape, y, y, shift=bias, addend=residual, activation=activation)
    return [*gradients.of_input(schedule, y, x, weights, at.spare), ending]
