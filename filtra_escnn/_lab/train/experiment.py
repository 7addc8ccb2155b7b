"""A set of training runs: learning rates chosen on validation data, then several seeds."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import torch
from rich.console import Console
from rich.progress import Progress

from ..readers.sizing import by
from ..records import environment
from ..reports import listed
from . import pairs, processes
from .data import Data
from .loop import by_seed, train_each
from .results import FORMAT, BasisResults, Results, SavedRun
from .run import FORMAT_1_START, Build, Run, rotated, steps, train
from .saved import SavedRuns


def run_experiment(
    template: Run,
    contenders: Sequence[Run],
    build: Build,
    learning_rates: Sequence[float],
    seeds: int,
    data: Data,
    device: torch.device,
    out: Path,
) -> Results | None:
    """Train every contender. Under torchrun the processes share the runs, and the first reports."""
    saved, notes = SavedRuns(out, data.fingerprint), list(data.notes)
    with processes.joined(device) as device:
        complete = partial(_complete, build=build, saved=saved, data=data, device=device)
        trials = []
        for run in contenders:
            tried = [replace(run, learning_rate=rate) for rate in learning_rates]
            trials.append(_of_one_start(tried, seeds, saved, notes))
        records = complete(sum(trials, []))
        chosen = [_best(runs, records) for runs in trials]
        records |= complete(by_seed(chosen, seeds)[len(chosen) :])
        if not processes.is_first():
            return None

    bases = {run.contender: _summary(by_seed([run], seeds), records) for run in chosen}
    varied = "contender", "start", "learning_rate", "seed"
    settings = {k: v for k, v in asdict(template).items() if k not in varied and v is not None}
    sizes = {split: len(images.labels) for split, images in data.splits.items()}
    settings |= {"learning_rates": list(learning_rates), "seeds": seeds, "data": data.fingerprint}
    settings |= {"images": sizes, "size": by(data.size), "input_size": max(data.size)}
    settings["rotate"] = rotated(template, data)
    first, *others = (run["environment"] for base in bases.values() for run in base["runs"])
    scores = {name: [run["test"] for run in base["runs"]] for name, base in bases.items()}
    return {
        "format": FORMAT,
        "environment": first if all(other == first for other in others) else None,
        "settings": settings,
        "classes": data.counts() if template.task == "classification" else {},
        "notes": notes + _on_the_rates(chosen, learning_rates),
        "bases": bases,
        **pairs.paired(scores, higher_is_better=template.task == "classification"),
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
    records = _on_disk(earlier, saved)
    if not records:
        return trials
    shown = (
        len(records) == len(earlier)
        and len(_on_disk(by_seed([_best(earlier, records)], seeds), saved)) == seeds
        and not _on_disk(trials, saved)
    )
    notes.append(
        f"The runs of {trials[0].contender} in format 1 began from other initial filters than new "
        + ("runs do. Use another --out to train anew." if shown else "runs do, and are left out.")
    )
    return earlier if shown else trials


def _best(trials: list[Run], records: dict[Run, SavedRun]) -> Run:
    """The one that validates best."""

    def cost(run: Run) -> float:
        score = records[run]["validation"][-1]
        if score is None:  # It diverged.
            return math.inf
        return -score if run.task == "classification" else score

    return min(trials, key=cost)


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


def _on_disk(runs: list[Run], saved: SavedRuns) -> dict[Run, SavedRun]:
    return processes.from_all({run: saved.read(run) for run in runs if saved.path(run).exists()})


def _complete(
    runs: list[Run], build: Build, saved: SavedRuns, data: Data, device: torch.device
) -> dict[Run, SavedRun]:
    """Each run's record: the saved one if it finished before, and otherwise by training."""
    records = _on_disk(runs, saved)
    mine = processes.own_share([run for run in runs if run not in records])
    console = Console(stderr=True, markup=False, highlight=False)
    if records and processes.is_first():
        console.print(f"Resuming: {len(records)} of {len(runs)} runs are in {saved.folder}")
    shown = processes.is_first() and console.is_terminal
    with Progress(console=console, transient=True, disable=not shown) as progress:
        bar = progress.add_task("Training", total=sum(steps(run, data) for run in mine))
        train_each(
            mine,
            lambda run: build(run).to(device),
            lambda run, model: train(run, model, data, device, lambda: progress.advance(bar)),
            partial(saved.write, environment=environment(device)),
        )
    return records | _on_disk(mine, saved)
