"""Finds the compiled kernels and describes their C interface (csrc/kernel.cpp)."""

import ctypes
import functools
import platform
import sys
import warnings
from pathlib import Path

import torch

from .._torch import EXTENSION_PATH, run_while_compiling

# Widest first, with the floats in a vector.
LANES = {"avx512": 16, "avx2": 8, "neon": 4, "portable": 4}
NARROWEST = "neon" if platform.machine() in ("aarch64", "arm64") else "portable"
VALUES_PER_THREAD = 32768  # About 5 µs of a pool. With less to do, a thread is not worth waking.
INDEX, POINTER = ctypes.c_int64, ctypes.c_void_p


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Sums(ctypes.Structure):
    _fields_ = (*_fields(INDEX, "rows run_count"), *_fields(POINTER, "runs targets entries"))


class Map(ctypes.Structure):
    _fields_ = _fields(Sums, "forward backward")


class Butterflies(ctypes.Structure):
    _fields_ = (("count", INDEX), ("records", POINTER))


class Stage(ctypes.Structure):
    _fields_ = (("channels", INDEX), ("coupling", Map))


class Program(ctypes.Structure):
    _fields_ = (
        ("mix", Map),
        ("taps", Butterflies * 6),
        *(("modes", Map), ("stage_count", INDEX), ("stages", POINTER)),
    )


class InputKind(ctypes.Structure):
    _fields_ = (
        *_fields(INDEX, "fields size"),
        *_fields(POINTER, "channels terms"),
        *_fields(Program, "on_images on_filters"),
    )


class OutputKind(ctypes.Structure):
    _fields_ = (
        *(*_fields(INDEX, "fields size"), ("channels", POINTER)),
        *(("slots", INDEX), *_fields(POINTER, "products starts"), ("collect", Map)),
        *(("generators", INDEX), *_fields(POINTER, "filter_rows weight_starts weights")),
    )


class Tables(ctypes.Structure):
    _fields_ = (
        *_fields(INDEX, "taps groups in_size out_size filter_rows products"),
        *(("rows", POINTER), *_fields(INDEX, "input_kinds output_kinds")),
        *_fields(POINTER, "inputs outputs"),
    )


class Images(ctypes.Structure):
    _fields_ = (("data", POINTER), *_fields(INDEX, "channels_last channels"), ("sides", INDEX * 3))


class Axis(ctypes.Structure):
    _fields_ = _fields(INDEX, "kernel_size dilation stride padding")


class Convolving(ctypes.Structure):
    _fields_ = (
        *(("plan", POINTER), *_fields(Images, "input output")),
        *(*_fields(POINTER, "filter packed bias"), ("residual", Images)),
        *(*_fields(INDEX, "rectifies batch threads"), ("axes", Axis * 3)),
    )


class PoolAxis(ctypes.Structure):
    _fields_ = _fields(INDEX, "input output size stride padding dilation")


class Pooling(ctypes.Structure):
    _fields_ = (
        *_fields(POINTER, "input output indices"),
        *_fields(INDEX, "planes threads"),
        *_fields(PoolAxis, "deep down across"),
    )


class Normalising(ctypes.Structure):
    _fields_ = (
        *_fields(POINTER, "input output mean inverse_deviation weight bias"),
        *_fields(POINTER, "running_mean running_variance"),
        *_fields(INDEX, "batch fields length threads"),
        *_fields(ctypes.c_double, "momentum eps"),
    )


class AxisTaps(ctypes.Structure):
    _fields_ = (*_fields(INDEX, "input output count"), ("entries", POINTER))


class Resampling(ctypes.Structure):
    _fields_ = (
        *_fields(POINTER, "input output"),
        *_fields(INDEX, "planes threads"),
        *_fields(AxisTaps, "down across"),
    )


KERNELS: dict[str, type[ctypes.Structure]] = {
    **dict.fromkeys(["pack", "forward", "input_gradient", "weight_gradient"], Convolving),
    "max_pool": Pooling,
    "batch_norm": Normalising,
    **dict.fromkeys(["resample", "resample_gradient"], Resampling),
}


def library_path(instruction_set: str) -> Path:
    return Path(__file__).with_name(f"kernel_{instruction_set}.abi3.so")


@functools.cache
def open_library(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    for name, description in KERNELS.items():
        function = getattr(library, f"filtra_{name}")
        function.argtypes = [ctypes.POINTER(description)]
        function.restype = ctypes.c_bool
    library.filtra_packed_floats.argtypes = [POINTER]
    library.filtra_packed_floats.restype = INDEX
    library.filtra_use_threads(torchs_open_mp())
    return library


def torchs_open_mp() -> ctypes.Array:
    """Three functions that the runtimes of GCC, LLVM and Intel all have. Null without OpenMP."""
    # On macOS, torch calls the library that it names. Elsewhere, one that is loaded first wins.
    paths = [EXTENSION_PATH] if sys.platform == "darwin" else [None, EXTENSION_PATH]
    names = "GOMP_parallel", "omp_get_thread_num", "omp_get_max_threads"
    for scope in map(ctypes.CDLL, paths):
        if hasattr(scope, names[0]):
            return (POINTER * 3)(*(ctypes.cast(scope[name], POINTER) for name in names))
    return (POINTER * 3)()


def runnable_instruction_sets() -> list[str]:
    """Those that were built and that this processor has, widest first."""
    try:
        widest = open_library(library_path(NARROWEST)).filtra_widest_lanes()
    except (OSError, AttributeError):  # The latter, if it was built from older sources.
        return []
    wider = [name for name in LANES if LANES[NARROWEST] < LANES[name] <= widest]
    return [*(name for name in wider if library_path(name).exists()), NARROWEST]


# Settled on import, so that torch.compile sees a constant.
INSTRUCTION_SET = next(iter(runnable_instruction_sets()), None)
NOT_BUILT = (
    "the CPU kernel does not support Windows; it can be built under WSL"
    if sys.platform == "win32"
    else f"the CPU kernel in {Path(__file__).parent} is not built for this machine; reinstall "
    "filtra-escnn where GCC or Clang works, with `pip install -e .` if you run it from a checkout"
)
# Only where a new install would give a kernel that the rule takes.
_should_warn = sys.platform != "win32" and (
    NARROWEST == "neon" or torch.backends.cpu.get_cpu_capability()[:3] == "AVX"
)


@run_while_compiling
def warn_once_that_it_is_missing() -> None:
    global _should_warn
    if _should_warn:
        _should_warn = False
        warnings.warn(f"wide layers run the slower dense convolution: {NOT_BUILT}", stacklevel=1)


def library() -> ctypes.CDLL:
    if INSTRUCTION_SET is None:
        raise ValueError(NOT_BUILT)
    return _library_in_use(INSTRUCTION_SET)


@functools.cache
def _library_in_use(instruction_set: str) -> ctypes.CDLL:
    return open_library(library_path(instruction_set))


def threads_for(values: int) -> int:
    """Of torch's, as many as a pass over so many values pays for."""
    return max(1, min(values // VALUES_PER_THREAD, torch.get_num_threads()))


def run(kernel: str, call: ctypes.Structure) -> None:
    if not getattr(library(), f"filtra_{kernel}")(call):
        remedy = "algorithm='dense'" if isinstance(call, Convolving) else "smaller images"
        raise MemoryError(f"no memory for the CPU kernel's scratch; use {remedy}")
