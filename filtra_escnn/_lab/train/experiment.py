"""A set of training runs: learning rates chosen on validation data, then several seeds."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Protocol

import torch
from rich.console import Console
from rich.progress import Progress

from ..contenders import HARMONIC, PLAIN
from ..records import environment
from ..reports import listed
from . import pairs, processes
from .data import Data
from .results import FORMAT, BasisResults, Results, SavedRun
from .run import FORMAT_1_START, START, Build, Run, rotated, steps, train
from .saved import SavedRuns


class Networks(Protocol):
    """The built-in ones, or a user's."""

    def __call__(self, run: Run) -> torch.nn.Module: ...

    def prepared(self, runs: list[Run], notes: list[str]) -> list[Run]:
        """One run for each contender that can be trained, ready to be built."""


def run_experiment(
    template: Run,
    networks: Networks,
    contenders: Sequence[str],
    learning_rates: Sequence[float],
    seeds: int,
    data: Data,
    device: torch.device,
    out: Path,
) -> Results | None:
    """Train every contender. Under torchrun the processes share the runs, and the first reports."""
    saved, notes = SavedRuns(out, data.fingerprint), list(data.notes)
    starts = {name: None if name in (HARMONIC, PLAIN) else START for name in contenders}
    firsts = [replace(template, contender=name, start=start) for name, start in starts.items()]
    with processes.joined(device) as device:
        complete = partial(_complete, build=networks, saved=saved, data=data, device=device)
        trials = []
        for run in networks.prepared(firsts, notes):
            tried = [replace(run, learning_rate=rate) for rate in learning_rates]
            trials.append(_of_one_start(tried, seeds, saved, notes))
        records = complete(sum(trials, []))
        repeats = [_repeats(runs, records, seeds) for runs in trials]
        records |= complete([run for runs in repeats for run in runs[1:]])
        if not processes.is_first():
            return None

    varied = "contender", "start", "learning_rate", "seed"
    settings = {k: v for k, v in asdict(template).items() if k not in varied and v is not None}
    sizes = {name: len(getattr(data, name).labels) for name in ("train", "validation", "test")}
    settings |= {"learning_rates": list(learning_rates), "seeds": seeds, "data": data.fingerprint}
    settings |= {"images": sizes, "size": "{}×{}".format(*data.size), "input_size": max(data.size)}
    settings["rotate"] = rotated(template, data)
    first, *others = (records[run]["environment"] for runs in repeats for run in runs)
    scores = {runs[0].contender: [records[run]["test"] for run in runs] for runs in repeats}
    return {
        "format": FORMAT,
        "environment": first if all(other == first for other in others) else None,
        "settings": settings,
        "notes": notes + _on_the_rates([runs[0] for runs in repeats], learning_rates),
        "bases": {runs[0].contender: _summary(runs, records) for runs in repeats},
        "differences": pairs.differences(scores),
        "verdict": pairs.verdict(scores, higher_is_better=template.task == "classification"),
    }


def _on_the_rates(chosen: list[Run], rates: Sequence[float]) -> list[str]:
    at_an_end = [run.contender for run in chosen if run.learning_rate in (min(rates), max(rates))]
    if len(rates) == 1 or not at_an_end:
        return []
    return [f"The best learning rate of {listed(at_an_end)} is at an end of the range; widen it."]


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


def _finished(runs: list[Run], saved: SavedRuns) -> dict[Run, SavedRun]:
    return processes.from_all({run: saved.read(run) for run in runs if saved.path(run).exists()})


def _complete(
    runs: list[Run], build: Build, saved: SavedRuns, data: Data, device: torch.device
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
            outcome = train(run, build, data, device, lambda: progress.advance(bar))
            saved.write(run, outcome, environment(device))
            console.print(f"Finished {number} of {len(mine)}: {label}")
    return records | _finished(mine, saved)
