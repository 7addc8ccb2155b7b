"""Consecutive stages of a fast export as one native call, with its inner tensors in kept memory."""

import itertools
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._jit import runtime
from .._jit.program import Program, Span, whole_lines
from .._torch import is_called_plainly, is_eager
from .stage import Places, Planned, Stage
from .suitable import holds_floats

MOST_CASES = 8  # The sets of shapes that stay prepared.


class _Prepared(NamedTuple):
    """Its program takes the inputs, the outputs, and then the stages' constants."""

    program: Program
    stages: list[Planned]
    outputs: list[torch.Size]


class NativeRun(Stage):
    """It is called with its stages and then its inputs, so a stage keeps its name in a checkpoint.

    Values are numbered: first the inputs, and then each stage's output. `wiring` has the values
    that each stage takes, and `outputs` those that are returned.
    """

    def __init__(self, wiring: Sequence[Sequence[int]], outputs: Sequence[int]) -> None:
        super().__init__()
        self.wiring, self.outputs = wiring, outputs
        self._forget()

    def _forget(self) -> None:
        self._cases: dict[Hashable, _Prepared | None] = {}
        self._memory: list[Tensor] = []  # A call takes one, so no two threads share it.

    def forward(self, stages: Sequence[Stage], *inputs: Tensor) -> Sequence[Tensor]:
        outputs = self._in_one_call(stages, inputs) if _are_plain(stages, inputs) else None
        return self._one_by_one(stages, inputs) if outputs is None else outputs

    def _one_by_one(self, stages: Sequence[Stage], inputs: Sequence[Tensor]) -> list[Tensor]:
        values = dict(enumerate(inputs))
        for number, (stage, taken) in enumerate(zip(stages, self.wiring, strict=True)):
            values[len(inputs) + number] = stage(*[values[i] for i in taken])
            needed = [i for later in (*self.wiring[number + 1 :], self.outputs) for i in later]
            values = {i: value for i, value in values.items() if i in needed}
        return [values[i] for i in self.outputs]

    def _in_one_call(
        self, stages: Sequence[Stage], inputs: Sequence[Tensor]
    ) -> list[Tensor] | None:
        shapes, cases = [x.shape for x in inputs], self._cases
        case = *stages, *shapes, runtime.TARGET, torch.get_num_threads()
        if case not in cases:
            recent = dict(list(cases.items())[1 - MOST_CASES :])
            self._cases = cases = recent | {case: self._prepare(stages, shapes)}
        if (prepared := cases[case]) is None:
            return None
        constants: list[Tensor] = []
        for stage in prepared.stages:
            if (own := stage.constants()) is None:
                return None
            constants += own
        outputs = [inputs[0].new_empty(shape) for shape in prepared.outputs]
        memory = self._take_memory(inputs[0], prepared.program.scratch)
        runtime.run("run", prepared.program, *inputs, *outputs, *constants, scratch=memory)
        self._memory.append(memory)
        return outputs

    def _take_memory(self, like: Tensor, floats: int) -> Tensor:
        try:
            memory = self._memory.pop()
        except IndexError:
            return like.new_empty(floats)
        if floats <= memory.numel() <= 16 * floats:
            return memory
        del memory  # Before its successor is allocated.
        return like.new_empty(floats)

    def _prepare(self, stages: Sequence[Stage], inputs: list[torch.Size]) -> _Prepared | None:
        if runtime.why_unavailable() or not all(len(s) > 1 and s.numel() for s in inputs):
            return None
        shapes, constants = list(inputs), []
        plans: list[Planned] = []
        uses = Counter(itertools.chain(self.outputs, *self.wiring))
        for stage, taken in zip(stages, self.wiring, strict=True):
            planned = stage.plan(*(shapes[i] for i in taken))
            if planned is None or (own := planned.constants()) is None:
                return None
            last = len(shapes) - 1
            is_only_use = bool(plans) and list(taken) == [last] and uses[last] == 1
            if is_only_use and planned.is_halving and (both := plans[-1].halved):
                # The pool's output is then made in its place, as if it were concatenated.
                plans[-1], shapes[-1] = both, both.shape
                planned = Planned(both.shape, lambda at: [], starts=[0])
            shapes.append(planned.shape)
            plans.append(planned)
            constants.append([tensor.numel() for tensor in own])
        tensor = len(inputs) + len(self.outputs)
        scratch = tensor + sum(map(len, constants))
        spans, used = self._place([shape.numel() for shape in shapes], plans, scratch)
        steps = []
        for planned, taken, y, sizes in zip(
            plans, self.wiring, spans[len(inputs) :], constants, strict=True
        ):
            fixed = [Span(number, size) for number, size in enumerate(sizes, tensor)]
            steps += planned.steps(Places([spans[i] for i in taken], y, fixed, Span(scratch, used)))
            tensor += len(sizes)
        program = Program(runtime.TARGET, steps, scratch)
        return _Prepared(program, plans, [shapes[i] for i in self.outputs])

    def _place(
        self, sizes: list[int], plans: list[Planned], scratch: int
    ) -> tuple[list[Span], int]:
        """Where each value lies, and how much of the scratch the inner ones take."""
        first = len(sizes) - len(plans)
        given = [*range(first), *self.outputs]
        # A value that lies inside a later one: that one, and the place there.
        homes = [(value, 0) for value in range(len(sizes))]
        for value in reversed(range(first, len(sizes))):
            home, offset = homes[value]
            for part, start in zip(
                self.wiring[value - first], plans[value - first].starts, strict=False
            ):
                if homes[part][0] == part and part not in given:
                    homes[part] = home, offset + start
        lives: dict[int, range] = {}
        for value in range(first, len(sizes)):
            for home, _ in (homes[i] for i in (*self.wiring[value - first], value)):
                lives[home] = range(lives[home].start if home in lives else value, value + 1)
        starts = _packed(
            {home: (sizes[home], life) for home, life in lives.items() if home not in given}
        )
        spans = [
            Span(given.index(home), size, offset)
            if home in given
            else Span(scratch, size, starts[home] + offset)
            for size, (home, offset) in zip(sizes, homes, strict=True)
        ]
        return spans, max((start + sizes[home] for home, start in starts.items()), default=0)

    def extra_repr(self) -> str:
        return f"{len(self.wiring)} stages"

    def __getstate__(self) -> dict[str, object]:
        return {k: v for k, v in vars(self).items() if k not in ("_cases", "_memory")}

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        self._forget()


def _are_plain(stages: Sequence[Stage], inputs: Sequence[Tensor]) -> bool:
    """Whether nothing needs to see the steps, and the inputs are as the kernels read them."""
    if not is_eager() or torch.is_autocast_enabled("cpu"):
        return False
    records = torch.is_grad_enabled()
    for x in inputs:
        if not (holds_floats(x) and x.is_contiguous()) or (records and x.requires_grad):
            return False
    return all(map(is_called_plainly, stages))


def _packed(blocks: dict[int, tuple[int, range]]) -> dict[int, int]:
    """A start for each, from its size and its life. The largest go first, into the lowest gap."""
    starts: dict[int, int] = {}
    for block, (size, life) in sorted(blocks.items(), key=lambda entry: -entry[1][0]):
        start = 0
        for other in sorted(starts, key=starts.__getitem__):
            length, theirs = blocks[other]
            if (
                life.start < theirs.stop
                and theirs.start < life.stop
                and starts[other] < start + size
            ):
                start = max(start, whole_lines(starts[other] + length))
        starts[block] = start
    return starts
