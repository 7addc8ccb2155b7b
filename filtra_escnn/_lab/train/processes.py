"""Sharing runs between the processes of torchrun. Without it, there is one process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib import import_module

import torch
import torch.distributed as distributed

from .run import Run
from .saved import SavedRun


@contextmanager
def joined(device: torch.device) -> Iterator[torch.device]:
    """Meet the other processes. It yields this one's device."""
    if not distributed.is_torchelastic_launched():
        yield device
        return
    # Imported later, by torch, this would hold on to the group, whose threads can abort the exit.
    import_module("torch.distributed.nn")
    # A process may wait for the whole of another's run.
    distributed.init_process_group("gloo", timeout=timedelta(days=30))
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    try:
        yield device
    finally:
        distributed.destroy_process_group()


def is_first() -> bool:
    return not distributed.is_initialized() or distributed.get_rank() == 0


def own_share(runs: list[Run]) -> list[Run]:
    if not distributed.is_initialized():
        return runs
    return runs[distributed.get_rank() :: distributed.get_world_size()]


def from_all(records: dict[Run, SavedRun]) -> dict[Run, SavedRun]:
    if not distributed.is_initialized():
        return records
    gathered: list[dict[Run, SavedRun]] = [{}] * distributed.get_world_size()
    distributed.all_gather_object(gathered, records)
    return {run: record for part in gathered for run, record in part.items()}
