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
from .values import INT, INT32, Int, Value

MOST_OPERANDS = 8
LINE, COUNTER = 16, 8  # The floats in a cache line, and the words.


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
    tensors: Int  # With the scratch.
    count: Int  # Of a call's words.


class _Team(Record):
    program: Int
    step: Int
    call: Int


class Program:
    """It keeps no state, so several threads may run it at once."""

    def __init__(self, target: Target, steps: Sequence[Step], tensors: int) -> None:
        steps = [step._replace(threads=min(step.threads, step.tasks)) for step in steps]
        self.target, self.steps = target, steps
        spans = [span for step in steps for span in step.operands if span.tensor == tensors]
        self.scratch = max((span.start + span.length for span in spans), default=0)
        # A call's own words: each tensor's address, whether memory ran out, and each thread's
        # count of the tasks that were taken from it.
        words = tensors + 2 + COUNTER * (1 + max(step.threads for step in steps))
        self._words, self._failed = ctypes.c_int64 * words, tensors + 1
        stored = joined([_stored(step) for step in steps])
        self._stored = _Program.of(steps=stored, tensors=tensors + 1, count=words)
        self._run = _ENTRY(_run.compile(target, runtime=openmp.torchs()))

    def __call__(
        self, first: Tensor, *others: Tensor | None, scratch: Tensor | None = None
    ) -> None:
        """The caller vouches for the tensors' sizes. The first holds floats."""
        if scratch is None and self.scratch:
            scratch = first.new_empty(self.scratch)
        words = self._words()
        for number, tensor in enumerate((first, *others, scratch)):
            if tensor is not None:
                words[number] = tensor.data_ptr()
        self._run(self._stored.address, words)
        if words[self._failed]:
            raise MemoryError("no memory for the CPU kernel's scratch; use smaller images")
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


def _counter(program: _Program, words: Ints, thread: Value) -> Ints:
    return words + program.tensors + COUNTER * (thread + 1)


def _allocator(name: str) -> Code:
    """The C library's, by Python's name for it, which needs no GIL."""
    return code_at(ctypes.cast(ctypes.pythonapi[f"PyMem_Raw{name}"], ctypes.c_void_p).value or 0)


@kernel
def _run(program: _Program, call: Int, *, runtime: openmp.Runtime | None) -> None:
    team, words = on_stack(Ints, 3), Ints.spanning(call, program.count)
    team[0], team[2] = program.words.address, call
    for step in program.steps:
        team[1] = step.words.address
        for thread in loop(0, step.threads):
            _counter(program, words, thread)[0] = 0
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
    """A thread allocates its own scratch, so that it gets memory which no other core has cached."""
    program, step = _Program.at(team.program), _Step.at(team.step)
    words = Ints.spanning(team.call, program.count)
    with when(thread < step.threads):
        memory = _allocator("Malloc").call(INT, 4 * (step.scratch + LINE))
        with when(memory.equals(0)):
            words[program.tensors] = 1
        with when(memory.differs_from(0)):
            scratch = Floats.spanning((memory + 4 * LINE) & -4 * LINE, step.scratch)
            _take_tasks(program, step, words, thread, scratch)
            _allocator("Free")(memory)


def _take_tasks(program: _Program, step: _Step, words: Ints, thread: Int, scratch: Floats) -> None:
    """A thread starts on the share of a batch that torch's operators left in its cache.

    Then it helps the others, so a task's result must not depend on the thread.
    """
    threads, tasks = step.threads, step.tasks
    spans = [step.operands[i] for i in range(MOST_OPERANDS)]
    operands = [Floats.spanning(words[s.tensor] + 4 * s.start, s.length) for s in spans]
    for turn in loop(0, threads):
        owner = (thread + turn) % threads
        first, end = tasks * owner // threads, tasks * (owner + 1) // threads
        for _ in loop(first, end):
            task = first + _counter(program, words, owner).take_turn()
            with when(task < end):
                step.code(step.job.address, task, scratch, *operands)
