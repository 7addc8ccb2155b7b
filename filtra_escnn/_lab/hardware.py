"""The machine that a command runs on: its devices, its memory and its description."""

import ctypes
import os
import platform
import re
import sys
from pathlib import Path
from typing import TypedDict

import torch

from .._hosts import HOST_NAMES
from .._version import __version__


class Hardware(TypedDict):
    system: str
    cpu: str
    instructions: str
    threads: int
    gpu: str | None


class Environment(TypedDict):
    versions: dict[str, str]
    hardware: Hardware


def checked_device(name: str | torch.device | None) -> torch.device:
    """The named device or, by default, the GPU if there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    usable = ["cpu"] + ["cuda"] * torch.cuda.is_available()
    usable += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if str(name) not in usable:
        raise ValueError(f"device={str(name)!r} is not available; use one of {', '.join(usable)}")
    return torch.device(name)


def environment(device: torch.device) -> Environment:
    loaded = [name for name in ("torch", "numpy", *HOST_NAMES) if name in sys.modules]
    return {
        "versions": {
            "python": platform.python_version(),
            "filtra-escnn": __version__,
            **{name: str(sys.modules[name].__version__) for name in loaded},
        },
        "hardware": {
            "system": f"{platform.system()} {platform.machine()}",
            "cpu": _processor(),
            "instructions": torch.backends.cpu.get_cpu_capability(),
            "threads": torch.get_num_threads(),
            "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        },
    }


def _processor() -> str:
    linux = Path("/proc/cpuinfo")  # There, `platform.processor` gives no name.
    named = re.search(r"model name\s*: (.*)", linux.read_text()) if linux.exists() else None
    return named[1] if named else platform.processor() or platform.machine()


def memory_of(device: torch.device) -> float:
    """In bytes."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # It starts with its own size, and then the memory's.
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def require_room(what: str, size: float, advice: str) -> None:
    """Refuse data of more bytes than a third of the memory, since loading makes a second copy."""
    limit = memory_of(torch.device("cpu")) / 3
    if size > limit:
        raise MemoryError(
            f"{what} would take {size / 1e9:,.1f} GB, and the limit is {limit / 1e9:,.1f} GB, "
            f"a third of the memory; {advice}"
        )
