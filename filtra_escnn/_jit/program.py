"""A prepared call: some steps, each a kernel that torch's threads run once for each of its tasks.

A step's kernel takes its job, the number of a task, its thread's scratch, and then its operands.
"""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from . import openmp
from .compiler import Target
from .control import loop, when
from .kernel import Code, code_at, kernel
from .pointers import STRAYS, Floats, Ints, on_stack
from .records import Record, Stored, Table, joined
from .values import INT, INT32, Int

MOST_OPERANDS = 8
LINE = 16  # The floats in a cache line.


class Span(NamedTuple):
    """An operand: some floats of one of a call's tensors. The last tensor is the call's scratch."""

    tensor: int
    length: int
    start: int = 0

    def next(self, length: int) -> "Span":
        """So many floats after these."""
        return Span(self.tensor, length, whole_lines(self.start + self.length))


ABSENT = Span(0, 0)


class Step(NamedTuple):
    code: int
    job: Stored
    tasks: int
    threads: int
    operands: Sequence[Span]
    scratch: int = 0  # The floats that each thread needs.


class _Operand(Record):
    tensor: Int
    length: Int
    start: Int


class _Step(Record):
    code: Code
    job: Ints
    tasks: Int
    threads: Int
    operands: Table[_Operand]
    scratch: Int


class _Program(Record):
    steps: Table[_Step]
    tensors: Int  # How many the caller passes.
    shared: Int  # The floats at the start of the scratch that the steps may name as operands.
    scratch: Int


class _Team(Record):
    program: Int
    step: Int
    addresses: Int


class Program:
    """It keeps no state, so several threads may run it at once."""

    def __init__(self, target: Target, steps: Sequence[Step], tensors: int) -> None:
        steps = [step._replace(threads=min(step.threads, step.tasks)) for step in steps]
        self.target, self.steps = target, steps
        spans = [span for step in steps for span in step.operands if span.tensor == tensors]
        self.shared = whole_lines(max((s.start + s.length for s in spans), default=0))
        own = max(step.threads * (LINE + whole_lines(step.scratch)) for step in steps)
        self.scratch = self.shared + own
        self._stored = _Program.of(
            steps=joined([_stored(step) for step in steps]),
            tensors=tensors,
            shared=self.shared,
            scratch=self.scratch,
        )
        self._addresses = ctypes.c_void_p * (tensors + 1)
        self._run = _ENTRY(_run.compile(target, runtime=openmp.torchs()))

    def __call__(
        self, first: Tensor, *others: Tensor | None, scratch: Tensor | None = None
    ) -> None:
        """The caller vouches for the tensors' sizes. The first holds floats."""
        if scratch is None:
            scratch = first.new_empty(self.scratch)
        addresses = self._addresses()
        for number, tensor in enumerate((first, *others, scratch)):
            if tensor is not None:
                addresses[number] = tensor.data_ptr()
        self._run(self._stored.address, addresses)
        if self.target.checked and STRAYS[0]:
            STRAYS[:] = 0
            raise IndexError("a kernel tried to read or write outside a buffer")


_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)  # A call releases the GIL.


def whole_lines(floats: int) -> int:
    return floats + -floats % LINE


def _stored(step: Step) -> Stored:
    spans = [*step.operands, *[ABSENT] * (MOST_OPERANDS - len(step.operands))]
    operands = _Operand.table(**dict(zip(Span._fields, zip(*spans, strict=True), strict=True)))
    sizes = {"tasks": step.tasks, "threads": step.threads, "scratch": whole_lines(step.scratch)}
    return _Step.of(code=step.code, job=step.job, operands=operands, **sizes)


def _own_memory(program: _Program, addresses: Ints) -> Floats:
    """Each thread's count of the tasks that were taken from it, and then each one's scratch."""
    return Floats.spanning(addresses[program.tensors], program.scratch) + program.shared


@kernel
def _run(program: _Program, tensors: Int, *, runtime: openmp.Runtime | None) -> None:
    team = on_stack(Ints, 3)
    team[0], team[2] = program.words.address, tensors
    memory = _own_memory(program, Ints.spanning(tensors, program.tensors + 1))
    for step in program.steps:
        team[1] = step.words.address
        for thread in loop(0, step.threads):
            Ints((memory + thread * LINE).address, memory.bounds)[0] = 0
        is_shared = step.threads > (1 if runtime else 2**62)
        with when(is_shared.equals(0)):
            _work(team.address, 0)
        if runtime:
            with when(is_shared):
                runtime.fork(_member, team.address)


@kernel
def _member(first: Int, second: Int, third: Int, *, runtime: openmp.Runtime) -> None:
    _work(runtime.argument(first, third), code_at(runtime.thread_number).call(INT32).to(INT))


@kernel
def _work(team: _Team, thread: Int) -> None:
    """A thread starts on the share of a batch that torch's operators left in its cache.

    Then it helps the others, so a task's result must not depend on the thread.
    """
    program, step = _Program.at(team.program), _Step.at(team.step)
    addresses = Ints.spanning(team.addresses, program.tensors + 1)
    memory, threads, tasks = _own_memory(program, addresses), step.threads, step.tasks
    with when(thread < threads):
        scratch = memory.part(threads * LINE + thread * step.scratch, step.scratch)
        spans = [step.operands[i] for i in range(MOST_OPERANDS)]
        operands = [Floats.spanning(addresses[s.tensor] + 4 * s.start, s.length) for s in spans]
        for turn in loop(0, threads):
            owner = (thread + turn) % threads
            taken = Ints((memory + owner * LINE).address, memory.bounds)
            first, end = tasks * owner // threads, tasks * (owner + 1) // threads
            for _ in loop(first, end):
                task = first + taken.take_turn()
                with when(task < end):
                    step.code(step.job.address, task, scratch, *operands)
