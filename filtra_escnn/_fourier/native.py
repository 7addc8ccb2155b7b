"""Finds the compiled kernels and describes their C interface (csrc/problem.h)."""

import ctypes
import functools
from pathlib import Path

import torch  # noqa: F401  Loaded first, so that the kernels bind to its OpenMP runtime.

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
NOT_BUILT = "the CPU kernel is not built; reinstall filtra-escnn where GCC or Clang is available"


def library() -> ctypes.CDLL:
    if INSTRUCTION_SET is None:
        raise ValueError(NOT_BUILT)
    return open_library(library_path(INSTRUCTION_SET))
