"""Whether kernels can run here, for which processor, and on how many threads."""

import functools

import torch
from torch import Tensor

from .._torch import run_while_compiling
from .compiler import LOCK, Target, compiler_for, runnable_targets
from .program import Program

TARGET = runnable_targets()[0]
VALUES_PER_THREAD = 32768  # About 5 µs of a pool. With less to do, a thread is not worth waking.


@run_while_compiling
def why_unavailable() -> str | None:
    """The first call loads LLVM."""
    return _why_unavailable(TARGET)


@functools.cache
def _why_unavailable(target: Target) -> str | None:
    try:
        with LOCK:
            compiler_for(target)
    except (ImportError, OSError, RuntimeError) as error:
        return f"llvmlite cannot compile the CPU kernel here ({error})"
    return None


def threads_for(values: int) -> int:
    """Of torch's, as many as a pass over so many values pays for."""
    return max(1, min(values // VALUES_PER_THREAD, torch.get_num_threads()))


def run(
    name: str,
    program: Program,
    first: Tensor,
    *others: Tensor | None,
    scratch: Tensor | None = None,
) -> None:
    """Every kernel is called through here, by a name that a profile or a test can watch."""
    program(first, *others, scratch=scratch)
