"""Saved results: their format, and the machine that they came from."""

import json
import math
import platform
import sys
from pathlib import Path
from typing import Any

import torch

from .._hosts import HOST_NAMES
from .._version import __version__

FORMAT = 1


def checked_device(name: str | torch.device | None) -> torch.device:
    """The named device or, by default, the GPU if there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    usable = ["cpu"] + ["cuda"] * torch.cuda.is_available()
    usable += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if str(name) not in usable:
        raise ValueError(f"device={str(name)!r} is not available; use one of {', '.join(usable)}")
    return torch.device(name)


def environment(device: torch.device) -> dict[str, Any]:
    loaded = [name for name in ("torch", "numpy", *HOST_NAMES) if name in sys.modules]
    capabilities = torch.cpu.get_capabilities()
    return {
        "versions": {
            "python": platform.python_version(),
            "filtra-escnn": __version__,
            **{name: str(sys.modules[name].__version__) for name in loaded},
        },
        "hardware": {
            "system": f"{platform.system()} {platform.machine()}",
            "cpu": capabilities["cpu_name"],
            "instructions": torch.backends.cpu.get_cpu_capability(),
            "threads": torch.get_num_threads(),
            "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        },
    }


def write_json(path: Path, value: Any) -> None:
    """Write strict JSON, with null for NaN and infinity. An interruption leaves no half file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(_finite(value), indent=1) + "\n")
    partial.replace(path)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
