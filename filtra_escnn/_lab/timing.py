"""Timing several contenders fairly, and the memory that a call needs."""

import math
import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import TypedDict, TypeVar

import torch

Key = TypeVar("Key")
SHORTEST_SAMPLE_SECONDS = 0.02


class Timing(TypedDict):
    """Seconds per call: the median of the rounds, and their extremes."""

    median: float
    low: float
    high: float


def announce(step: str) -> None:
    """Progress, as a line of its own, so that a log or a notebook shows it too."""
    print(step, file=sys.stderr, flush=True)


def summarise(seconds: list[float]) -> Timing:
    return {"median": statistics.median(seconds), "low": min(seconds), "high": max(seconds)}


def seconds_per_call(call: Callable[[], object], device: torch.device, calls: int = 1) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize(device)
    start = time.perf_counter()
    for _ in range(calls):
        call()
    synchronize(device)
    return (time.perf_counter() - start) / calls


def interleaved(
    calls: Mapping[Key, Callable[[], object]], device: torch.device, rounds: int, label: str = ""
) -> dict[Key, Timing]:
    """Warm each call up, then take turns, so that a busy moment slows them all alike.

    With a label, it says how far it has got.
    """
    counts = {}
    if label:
        announce(f"{label}: warming up")
    for key, call in calls.items():
        warm_up = seconds_per_call(call, device)
        if warm_up < 10 * SHORTEST_SAMPLE_SECONDS or device.type != "cpu":
            warm_up = seconds_per_call(call, device)
        counts[key] = math.ceil(SHORTEST_SAMPLE_SECONDS / warm_up)
    seconds: dict[Key, list[float]] = {key: [] for key in calls}
    for turn in range(rounds):
        if label:
            announce(f"{label}: round {turn + 1} of {rounds}")
        for key in list(calls)[:: -1 if turn % 2 else 1]:
            seconds[key].append(seconds_per_call(calls[key], device, counts[key]))
    return {key: summarise(values) for key, values in seconds.items()}


def peak_bytes(call: Callable[[], object], device: torch.device) -> int:
    """The most memory that torch holds during the call, beyond what it held before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or the profiler announces itself.
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    results = profile.kineto_results
    events = [e for e in (results.events() if results else ()) if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate((event.nbytes() for event in events), initial=0))
