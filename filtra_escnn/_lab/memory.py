"""How much memory there is. Linux would rather end a process than refuse it more."""

import math
import os

import torch


def memory_of(device: torch.device) -> float:
    """In bytes. Windows does not say, and refuses an allocation that it cannot meet."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if hasattr(os, "sysconf"):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return math.inf


def require_room(what: str, size: float, advice: str) -> None:
    """Refuse data of more bytes than a third of the memory, since loading makes a second copy."""
    limit = memory_of(torch.device("cpu")) / 3
    if size > limit:
        raise MemoryError(
            f"{what} would take {size / 1e9:,.1f} GB, and the limit is {limit / 1e9:,.1f} GB, "
            f"a third of the memory; {advice}"
        )
