"""The library runs on torch's threads, and needs nothing that an old macOS lacks."""

import ctypes
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from fourier_reference import Case, needs_kernel

from filtra_escnn._jit import runtime as jit
from filtra_escnn._native import max_pool, native

pytestmark = needs_kernel


@pytest.mark.skipif(not torch.backends.openmp.is_available(), reason="torch has no OpenMP")
def test_the_runtime_that_is_found_is_torchs():
    team_size, seen = ctypes.CFUNCTYPE(ctypes.c_int)(native.torchs_open_mp()[2]), []
    threads = torch.get_num_threads()
    for count in threads + 1, threads:
        torch.set_num_threads(count)
        seen.append(team_size())
    assert seen == [threads + 1, threads]


def test_work_goes_to_the_runtime_that_it_is_given_and_without_one_to_the_caller(monkeypatch):
    teams, number = [], 0

    @ctypes.CFUNCTYPE(None, *[native.POINTER] * 2, *[ctypes.c_uint] * 2)
    def parallel(work, argument, threads, flags):
        nonlocal number
        teams.append(threads)
        for number in reversed(range(threads)):  # noqa: B007
            ctypes.CFUNCTYPE(None, native.POINTER)(work)(argument)

    numbers = [ctypes.CFUNCTYPE(ctypes.c_int)(f) for f in (lambda: number, lambda: 5)]
    stand_in = (native.POINTER * 3)(*(ctypes.cast(f, native.POINTER) for f in (parallel, *numbers)))
    monkeypatch.setattr(native, "threads_for", lambda values: 3)
    try:
        for runtime in stand_in, (native.POINTER * 3)():
            native.library().filtra_use_threads(runtime)
            Case(batch=6).check()
    finally:
        native.library().filtra_use_threads(native.torchs_open_mp())
    assert set(teams) == {5}


def test_little_work_takes_few_threads(monkeypatch):
    seen = {}
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(native, "run", lambda kernel, call: seen.update({kernel: call.threads}))
    monkeypatch.setattr(jit, "run", lambda name, p, *_: seen.update({name: p.steps[0].threads}))
    for batch, fewest, most in (1, 1, 1), (8, 2, 16), (256, 64, 64):
        case = Case(batch=batch, size=(16, 16))
        case.fourier(*case.operands)
        max_pool.max_pool(torch.empty(batch, 32, 32, 32), max_pool.PoolWindow(2, 2, 0, 1, False))
        assert all(fewest <= seen[kernel] <= most for kernel in ("forward", "max_pool"))


def test_several_python_threads_may_call_at_once(monkeypatch):
    monkeypatch.setattr(native, "threads_for", lambda values: 2)
    case = Case(batch=6)
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: case.output_and_gradients(case.fourier), range(9))
    assert all(all(map(torch.equal, first, other)) for other in others)


@pytest.mark.parametrize("name", native.runnable_instruction_sets())
def test_it_links_no_threads_and_nothing_newer_than_macos_10_9(name):
    threads = rb"pthread_create|St6thread|3__16thread|GOMP_|__kmpc_"
    newer = rb"align_val_t|bad_(optional|variant)_access|bad_any_cast|shared_mutex|aligned_alloc"
    assert not re.search(threads + b"|" + newer, native.library_path(name).read_bytes())
