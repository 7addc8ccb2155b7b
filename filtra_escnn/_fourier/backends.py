"""The table of back ends, by the type of their device."""

from .backend import Backend
from .cpu.backend import Cpu
from .cuda.backend import Cuda

BACKENDS: dict[str, Backend] = {backend.device: backend for backend in (Cpu(), Cuda())}


def no_backend(device: str) -> str:
    return f"the kernel runs on {' and '.join(BACKENDS)}, and the input is on {device}"
