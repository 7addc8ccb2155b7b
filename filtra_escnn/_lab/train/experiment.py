"""A set of training runs: learning rates chosen on validation data, then several seeds."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch
from rich.console import Console
from rich.progress import Progress

from ..contenders import HARMONIC, PLAIN
from ..models import count_weights
from ..records import environment
from . import processes
from .data import Data
from .results import FORMAT, BasisResults, Results, SavedRun
from .run import FORMAT_1_START, START, Run, build, steps, train
from .saved import SavedRuns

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
    saved, notes = SavedRuns(out, data.fingerprint), list(data.notes)
    with processes.joined(device) as device:
        trials = []
        for name in contenders:
            start = None if name in (HARMONIC, PLAIN) else START
            run = _sized(replace(template, contender=name, start=start), data)
            tried = [replace(run, learning_rate=rate) for rate in learning_rates]
            trials.append(_of_one_start(tried, seeds, saved, notes))
        records = _complete(sum(trials, []), saved, data, device)
        repeats = [_repeats(runs, records, seeds) for runs in trials]
        records |= _complete([run for runs in repeats for run in runs[1:]], saved, data, device)
        if not processes.is_first():
            return None

    varied = "contender", "start", "learning_rate", "seed"
    settings = {name: value for name, value in asdict(template).items() if name not in varied}
    sizes = {name: len(getattr(data, name).labels) for name in ("train", "validation", "test")}
    settings |= {"learning_rates": list(learning_rates), "seeds": seeds, "data": data.fingerprint}
    settings |= {"images": sizes, "input_size": data.input_size}
    first, *others = (records[run]["environment"] for runs in repeats for run in runs)
    return {
        "format": FORMAT,
        "environment": first if all(other == first for other in others) else None,
        "settings": settings,
        "notes": notes,
        "bases": {runs[0].contender: _summary(runs, records) for runs in repeats},
    }


def _of_one_start(trials: list[Run], seeds: int, saved: SavedRuns, notes: list[str]) -> list[Run]:
    """The trials of one contender: as format 1 saved them, if that leaves nothing to train."""
    if trials[0].start is None:
        return trials
    earlier = [replace(run, start=FORMAT_1_START) for run in trials]
    records = _finished(earlier, saved)
    if not records:
        return trials
    shown = (
        len(records) == len(earlier)
        and len(_finished(_repeats(earlier, records, seeds), saved)) == seeds
        and not _finished(trials, saved)
    )
    notes.append(
        f"The runs of {trials[0].contender} in format 1 began from other initial filters than new "
        + ("runs do. Use another --out to train anew." if shown else "runs do, and are left out.")
    )
    return earlier if shown else trials


def _repeats(trials: list[Run], records: dict[Run, SavedRun], seeds: int) -> list[Run]:
    """The trial that validates best, with each seed."""

    def cost(run: Run) -> float:
        score = records[run]["validation"][-1]
        if score is None:  # It diverged.
            return math.inf
        return -score if run.task == "classification" else score

    return [replace(min(trials, key=cost), seed=seed) for seed in range(seeds)]


def _summary(runs: list[Run], records: dict[Run, SavedRun]) -> BasisResults:
    scores = [score for run in runs if (score := records[run]["test"]) is not None]
    finite = len(scores) == len(runs)
    return {
        "weights": records[runs[0]]["weights"],
        "start": runs[0].start,
        "learning_rate": runs[0].learning_rate,
        "mean": statistics.mean(scores) if finite else None,
        "deviation": statistics.stdev(scores) if finite and len(scores) > 1 else None,
        "runs": [records[run] for run in runs],
    }


def _sized(run: Run, data: Data) -> Run:
    """At equal weights, the width whose count comes closest to the harmonic network's."""
    if run.match == "channels" or run.contender == HARMONIC:
        return run
    target = count_weights(build(replace(run, contender=HARMONIC), data))
    low, high = run.width / 16, run.width * 4
    gaps = {}
    for _ in range(BISECTIONS):
        width = round(math.sqrt(low * high), 6)
        with torch.device("meta"):
            count = count_weights(build(replace(run, width=width), data))
        gaps[width] = abs(count - target)
        low, high = (width, high) if count < target else (low, width)
    return replace(run, width=min(gaps, key=gaps.__getitem__))


def _finished(runs: list[Run], saved: SavedRuns) -> dict[Run, SavedRun]:
    return processes.from_all({run: saved.read(run) for run in runs if saved.path(run).exists()})


def _complete(
    runs: list[Run], saved: SavedRuns, data: Data, device: torch.device
) -> dict[Run, SavedRun]:
    """Each run's record: the saved one if it finished before, and otherwise by training."""
    records = _finished(runs, saved)
    mine = processes.own_share([run for run in runs if run not in records])
    console = Console(stderr=True, markup=False, highlight=False)
    if records and processes.is_first():
        console.print(f"Resuming: {len(records)} of {len(runs)} runs are in {saved.folder}")
    shown = processes.is_first() and console.is_terminal
    with Progress(console=console, transient=True, disable=not shown) as progress:
        bar = progress.add_task("", total=sum(steps(run, data) for run in mine))
        for number, run in enumerate(mine, start=1):
            label = f"{run.contender}, rate {run.learning_rate:g}, seed {run.seed}"
            progress.update(bar, description=label)
            outcome = train(run, data, device, lambda: progress.advance(bar))
            saved.write(run, outcome, environment(device))
            console.print(f"Finished {number} of {len(mine)}: {label}")
    return records | _finished(mine, saved)
