"""Kernels run on torch's threads, and compile safely under threads and across a fork."""

import ctypes
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from fourier_reference import Case
from support import python

from filtra_escnn._jit import openmp, runtime
from filtra_escnn._jit.kernel import code_at
from filtra_escnn._jit.language import Floats, Int, Record, kernel
from filtra_escnn._jit.program import Program, Span, Step
from filtra_escnn._native import max_pool

WORD = ctypes.c_int64


class Job(Record):
    by: Int


@kernel
def count(job: Job, task: Int, scratch: Floats, counts: Floats, *, after: int = 0) -> None:
    counts[task] = counts[task] + job.by.to("float")
    if after:
        code_at(after)()


def counted(tasks, threads, **constants):
    step = Step(
        count.compile(runtime.TARGET, **constants), Job.of(by=1), tasks, threads, [Span(0, tasks)]
    )
    Program(runtime.TARGET, [step, step], 1)(counts := torch.zeros(tasks))
    return counts.tolist()


def address(callback):
    return ctypes.cast(callback, ctypes.c_void_p).value


@pytest.mark.skipif(not torch.backends.openmp.is_available(), reason="torch has no OpenMP")
def test_the_team_is_torchs():
    threads, seen = torch.get_num_threads(), set()
    barrier = threading.Barrier(threads + 1, timeout=60)

    @ctypes.CFUNCTYPE(None)
    def meet():
        seen.add(threading.get_ident())
        barrier.wait()

    torch.set_num_threads(threads + 1)
    try:
        assert counted(threads + 1, 64, after=address(meet)) == [2] * (threads + 1)
    finally:
        torch.set_num_threads(threads)
    assert len(seen) == threads + 1 and not barrier.broken


@pytest.mark.parametrize("interface", ["GCC", "Intel", None])
def test_work_goes_to_the_runtime_and_without_one_to_the_caller(monkeypatch, interface):
    forks, number = [], 0

    @ctypes.CFUNCTYPE(None, *[WORD] * 4)
    def parallel(*arguments):
        nonlocal number
        forks.append(arguments)
        work, *given = (arguments[2], 0, 0, arguments[3]) if interface == "Intel" else arguments
        for number in reversed(range(5)):  # noqa: B007
            ctypes.CFUNCTYPE(None, *[WORD] * 3)(work)(*given)

    thread_number = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: number)
    stand_in = openmp.Runtime(interface == "Intel", address(parallel), address(thread_number))
    monkeypatch.setattr(openmp, "torchs", lambda: interface and stand_in)
    assert counted(11, 3) == [2] * 11
    assert len(forks) == (2 if interface else 0)


def test_little_work_takes_few_threads(monkeypatch):
    seen = {}
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(runtime, "run", lambda name, p, *_: seen.update({name: p.steps[0].threads}))
    for batch, fewest, most in (1, 1, 1), (8, 2, 16), (256, 64, 64):
        case = Case(batch=batch, size=(16, 16))
        case.fourier(*case.operands)
        max_pool.max_pool(torch.empty(batch, 32, 32, 32), max_pool.PoolWindow(2, 2, 0, 1, False))
        assert all(fewest <= seen[kernel] <= most for kernel in ("forward", "max_pool"))


def test_several_python_threads_may_call_at_once(monkeypatch):
    monkeypatch.setattr(runtime, "threads_for", lambda values: 2)
    case = Case(batch=6)
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: case.output_and_gradients(case.fourier), range(9))
    assert all(all(map(torch.equal, first, other)) for other in others)


def test_threads_that_want_one_kernel_compile_it_once():
    runs, barrier = [], threading.Barrier(4)

    @kernel
    def new(floats: Floats) -> None:
        runs.append(floats[0])

    def compiled(_):
        barrier.wait()
        return new.compile(runtime.TARGET)

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(compiled, range(4)))) == len(runs) == 1


FORKS = """
import os, signal, sys, threading, time
sys.path[:0] = ["tests/fourier"]
from fourier_reference import Case
from filtra_escnn._jit import runtime
from filtra_escnn._jit.language import kernel

@kernel
def slow():
    started.set()
    time.sleep(0.3)

started = threading.Event()
threading.Thread(target=slow.compile, args=[runtime.TARGET]).start()
started.wait()
if not os.fork():
    signal.alarm(100)
    case = Case(kernel_size=1)
    gap = case.fourier(*case.operands) - case.dense(*case.operands)
    print(bool(gap.abs().max() < 1e-4), flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(not hasattr(os, "fork") or sys.platform == "darwin", reason="needs fork")
def test_a_child_that_is_forked_during_a_compilation_can_compile():
    assert python("-c", FORKS) == "True\n"


def test_scratch_that_cannot_be_had_is_a_memory_error():
    step = Step(count.compile(runtime.TARGET), Job.of(by=1), 1, 1, [Span(0, 1)], scratch=2**58)
    with pytest.raises(MemoryError, match="scratch"):
        Program(runtime.TARGET, [step], 1)(torch.zeros(1))
