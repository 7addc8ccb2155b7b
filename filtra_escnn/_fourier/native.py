"""Finds the compiled kernels and describes their C interface (csrc/problem.h)."""

import ctypes
import functools
import sys
import warnings
from pathlib import Path

import torch  # Loaded first, so that the kernels bind to its OpenMP runtime.

from .._torch import run_while_compiling

# Widest first, with the floats in a vector.
LANES = {"avx512": 16, "avx2": 8, "portable": 4}


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Images(ctypes.Structure):
    _fields_ = (
        *_fields(ctypes.c_void_p, "data table"),
        *_fields(ctypes.c_int64, "orbits height width channels_last"),
    )


class Problem(ctypes.Structure):
    _fields_ = (
        *_fields(Images, "input output"),
        *_fields(ctypes.c_void_p, "rows bias"),
        *_fields(ctypes.c_int64, "order batch kernel_size stride_y stride_x"),
        *_fields(ctypes.c_int64, "padding_y padding_x threads"),
    )


@functools.cache
def library_path(instruction_set: str) -> Path:
    return Path(__file__).with_name(f"kernel_{instruction_set}.abi3.so")


@functools.cache
def open_library(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    for name in ("forward", "input_gradient", "weight_gradient"):
        function = getattr(library, f"filtra_{name}")
        function.argtypes = [ctypes.POINTER(Problem)]
        function.restype = ctypes.c_bool
    return library


def runnable_instruction_sets() -> list[str]:
    """Those that were built and that this processor has, widest first."""
    try:
        widest = open_library(library_path("portable")).filtra_widest_lanes()
    except OSError:
        return []
    return [name for name in LANES if LANES[name] <= widest and library_path(name).exists()]


# Settled on import, so that torch.compile sees a constant.
INSTRUCTION_SET = next(iter(runnable_instruction_sets()), None)
NOT_BUILT = (
    "the CPU kernel does not support Windows; it can be built under WSL"
    if sys.platform == "win32"
    else f"the CPU kernel in {Path(__file__).parent} is not built for this machine; reinstall "
    "filtra-escnn where GCC or Clang works, with `pip install -e .` if you run it from a checkout"
)
# Only where a new install would give a kernel that the rule takes.
_should_warn = sys.platform != "win32" and torch.backends.cpu.get_cpu_capability()[:3] == "AVX"


@run_while_compiling
def warn_once_that_it_is_missing() -> None:
    global _should_warn
    if _should_warn:
        _should_warn = False
        warnings.warn(f"wide layers run the slower dense convolution: {NOT_BUILT}", stacklevel=1)


def library() -> ctypes.CDLL:
    if INSTRUCTION_SET is None:
        raise ValueError(NOT_BUILT)
    return open_library(library_path(INSTRUCTION_SET))
