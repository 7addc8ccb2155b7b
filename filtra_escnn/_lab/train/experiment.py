"""A set of training runs: learning rates chosen on validation data, then several seeds."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import TypedDict

import torch
from rich.console import Console
from rich.progress import Progress
from torch import Tensor

from ..._checks import by
from ..hardware import Environment, environment
from ..reports import listed
from . import pairs, processes
from .data import Data
from .loop import by_seed, train_each
from .run import Build, Run, rotated, steps, train
from .saved import FORMAT, SavedRun, SavedRuns

Setting = str | float | list[float] | dict[str, int]


class BasisResults(TypedDict):
    weights: int
    start: str | None
    learning_rate: float
    mean: float | None
    deviation: float | None
    runs: list[SavedRun]  # By seed.


class Results(pairs.Paired):
    """What results.json holds."""

    format: int
    environment: Environment | None  # That of every run, if they share one.
    settings: dict[str, Setting]
    classes: dict[str, list[int]]  # Each one's training, validation and test images.
    notes: list[str]
    bases: dict[str, BasisResults]
    outdated: list[SavedRun]


def run_experiment(
    template: Run,
    contenders: Sequence[Run],
    build: Build,
    rates: Sequence[float],
    seeds: int,
    data: Data,
    device: torch.device,
    saved: SavedRuns,
) -> Results | None:
    """Train every contender. Under torchrun the processes share the runs, and the first reports."""
    with processes.joined(device) as device:
        complete = partial(_complete, build=build, saved=saved, data=data, device=device)
        tried = [[replace(run, learning_rate=rate) for rate in rates] for run in contenders]
        records = complete(sum(tried, []))
        chosen = [min(runs, key=lambda run: _cost(run, records[run])) for runs in tried]
        records |= complete(by_seed(chosen, seeds)[len(chosen) :])
        if not processes.is_first():
            return None

    bases = {run.contender: _summary(by_seed([run], seeds), records) for run in chosen}
    first, *others = (run["environment"] for base in bases.values() for run in base["runs"])
    scores = {name: [run["test"] for run in base["runs"]] for name, base in bases.items()}
    classifies = template.task == "classification"
    paired = pairs.paired(scores, higher_is_better=classifies)
    if classifies:
        paired["verdict"] = _against_guessing(paired["verdict"], scores, data.test.labels)

    notes = list(data.notes)
    at_an_end = [run.contender for run in chosen if run.learning_rate in (min(rates), max(rates))]
    if len(rates) > 1 and at_an_end:
        notes.append(
            f"The best learning rate of {listed(at_an_end)} is at an end of the range; widen it."
        )
    if outdated := [old for run in records for old in saved.outdated(run)]:
        notes.append(
            "Some saved runs are left out, since their model or its initialisation may differ from "
            f"the present one. results.json has them under 'outdated', {len(outdated)} in all."
        )
    return {
        "format": FORMAT,
        "environment": first if all(other == first for other in others) else None,
        "settings": _settings(template, data) | {"learning_rates": [*rates], "seeds": seeds},
        "classes": data.counts() if classifies else {},
        "notes": notes,
        "bases": bases,
        "outdated": outdated,
        **paired,
    }


def _cost(run: Run, record: SavedRun) -> float:
    score = record["validation"][-1]
    if score is None:  # It diverged.
        return math.inf
    return -score if run.task == "classification" else score


def _against_guessing(verdict: str, scores: Mapping[str, pairs.Scores], labels: Tensor) -> str:
    """Accuracies that need no learning do not tell which basis learns better."""
    floor = 100 * int(labels.bincount().max()) / len(labels)
    failed = {
        name: sum(score is not None and score <= floor + 1e-9 for score in runs)
        for name, runs in scores.items()
    }
    counts = [f"{n} of {len(scores[name])} in {name}" for name, n in failed.items() if n]
    guessing = f"no better than always answering the commonest class, which scores {floor:.1f}%"
    if sum(failed.values()) == sum(map(len, scores.values())):
        return f"Nothing can be compared, since every run is {guessing}."
    return f"Some runs are {guessing}: {listed(counts)}. {verdict}" if counts else verdict


def _settings(run: Run, data: Data) -> dict[str, Setting]:
    """Those that all the contenders share."""
    varied = "contender", "start", "learning_rate", "seed"
    return {
        **{key: v for key, v in asdict(run).items() if key not in varied and v is not None},
        "data": data.fingerprint,
        "images": {split: len(images.labels) for split, images in data.splits.items()},
        "size": by(data.size),
        "rotate": rotated(run, data),
    }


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
    return processes.from_all({run: found for run in runs if (found := saved.finished(run))})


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
