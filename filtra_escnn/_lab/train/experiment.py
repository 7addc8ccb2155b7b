"""A set of training runs: learning rates chosen on validation data, then several seeds."""

import hashlib
import json
import math
import os
import statistics
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import timedelta
from pathlib import Path
from typing import cast

import torch
import torch.distributed as distributed
from rich.console import Console
from rich.progress import Progress

from ..models import count_weights
from ..records import FORMAT, environment, write_json
from .data import Data
from .results import BasisResults, Results, SavedRun
from .run import Run, build, steps, train

BISECTIONS = 12


def run_experiment(
    template: Run,
    contenders: Sequence[str],
    learning_rates: Sequence[float],
    seeds: int,
    data: Data,
    device: torch.device,
    out: Path,
) -> Results | None:
    """Train every contender. Under torchrun the processes share the runs, and the first reports."""
    if distributed.is_torchelastic_launched():
        # A process may wait for the whole of another's run.
        distributed.init_process_group("gloo", timeout=timedelta(days=30))
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    try:
        templates = [_sized(replace(template, contender=c), data) for c in contenders]
        trials = [replace(t, learning_rate=rate) for t in templates for rate in learning_rates]
        records = _complete(trials, data, device, out)
        trials.sort(key=lambda run: _validation_cost(records[run]))
        chosen = [next(run for run in trials if run.contender == name) for name in contenders]
        repeats = [[replace(run, seed=seed) for seed in range(seeds)] for run in chosen]
        records |= _complete([run for runs in repeats for run in runs[1:]], data, device, out)
        if _rank() != 0:
            return None
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()

    varied = "contender", "learning_rate", "seed"
    settings = {name: value for name, value in asdict(template).items() if name not in varied}
    sizes = {name: len(getattr(data, name).labels) for name in ("train", "validation", "test")}
    settings |= {"learning_rates": list(learning_rates), "seeds": seeds, "data": data.fingerprint}
    settings |= {"images": sizes, "input_size": data.input_size}
    return {
        "format": FORMAT,
        "environment": environment(device),
        "settings": settings,
        "notes": list(data.notes),
        "bases": {runs[0].contender: _summary([records[run] for run in runs]) for runs in repeats},
    }


def _summary(runs: list[SavedRun]) -> BasisResults:
    scores = [run["test"] for run in runs if run["test"] is not None]
    finite = len(scores) == len(runs)
    return {
        "weights": runs[0]["weights"],
        "learning_rate": float(runs[0]["run"]["learning_rate"]),
        "mean": statistics.mean(scores) if finite else None,
        "deviation": statistics.stdev(scores) if finite and len(scores) > 1 else None,
        "runs": runs,
    }


def _validation_cost(record: SavedRun) -> float:
    score = record["validation"][-1]
    if score is None:  # It diverged.
        return math.inf
    return -score if record["run"]["task"] == "classification" else score


def _sized(run: Run, data: Data) -> Run:
    """At equal weights, the width whose count comes closest to the harmonic network's."""
    if run.match == "channels" or run.contender == "harmonic":
        return run
    target = count_weights(build(replace(run, contender="harmonic"), data))
    low, high = run.width / 16, run.width * 4
    gaps = {}
    for _ in range(BISECTIONS):
        width = round(math.sqrt(low * high), 6)
        with torch.device("meta"):
            count = count_weights(build(replace(run, width=width), data))
        gaps[width] = abs(count - target)
        low, high = (width, high) if count < target else (low, width)
    return replace(run, width=min(gaps, key=gaps.__getitem__))


def _complete(runs: list[Run], data: Data, device: torch.device, out: Path) -> dict[Run, SavedRun]:
    """Each run's record: from `out` if it finished before, and otherwise by training."""
    paths = {run: _path(run, data, out) for run in runs}
    records = _from_all({run: _stored(path) for run, path in paths.items() if path.exists()})
    pending = [run for run in runs if run not in records]
    processes = distributed.get_world_size() if distributed.is_initialized() else 1
    mine = pending[_rank() :: processes]
    console = Console(stderr=True, markup=False, highlight=False)
    if records and _rank() == 0:
        console.print(f"Resuming: {len(records)} of {len(runs)} runs are in {out / 'runs'}")
    finished = {}
    hidden = _rank() != 0 or not console.is_terminal
    with Progress(console=console, transient=True, disable=hidden) as progress:
        bar = progress.add_task("", total=sum(steps(run, data) for run in mine))
        for number, run in enumerate(mine, start=1):
            label = f"{run.contender}, rate {run.learning_rate:g}, seed {run.seed}"
            progress.update(bar, description=label)
            record = {"format": FORMAT, "run": asdict(run), "data": data.fingerprint}
            write_json(paths[run], record | train(run, data, device, lambda: progress.advance(bar)))
            finished[run] = _stored(paths[run])
            console.print(f"Finished {number} of {len(mine)}: {label}")
    return records | _from_all(finished)


def _path(run: Run, data: Data, out: Path) -> Path:
    identity = json.dumps([asdict(run), data.fingerprint], sort_keys=True)
    digest = hashlib.sha256(identity.encode()).hexdigest()[:12]
    return out / "runs" / f"{run.task}-{run.group}-{run.contender}-seed{run.seed}-{digest}.json"


def _stored(path: Path) -> SavedRun:
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged ({error}); delete it to repeat that run") from None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise ValueError(f"{path} is not a run in format {FORMAT}; upgrade, or use another --out")
    return cast(SavedRun, record)


def _rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def _from_all(records: dict[Run, SavedRun]) -> dict[Run, SavedRun]:
    if not distributed.is_initialized():
        return records
    gathered: list[dict[Run, SavedRun]] = [{}] * distributed.get_world_size()
    distributed.all_gather_object(gathered, records)
    return {run: record for part in gathered for run, record in part.items()}
