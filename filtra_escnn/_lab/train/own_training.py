"""Comparing the bases with a user's own training, on any task."""

import math
import os
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path
from typing import SupportsFloat, TypedDict

import numpy as np
import torch

from ..._checks import require_one_of, whole_number
from .. import building, reports
from ..contenders import CONTENDERS
from ..hardware import Environment, checked_device, environment
from ..users_code import generators_kept
from . import pairs
from .loop import by_seed, train_each
from .run import Built, Run, Scored

FORMAT = 1


class BasisScores(TypedDict):
    weights: int
    scores: list[float | None]  # This and the next are by seed.
    training_seconds: list[float]


class TrainingResults(pairs.Paired):
    format: int
    environment: Environment
    higher_is_better: bool
    notes: list[str]
    bases: dict[str, BasisScores]


@dataclass(frozen=True)
class TrainingComparison:
    """The scores of `compare_training`. Print it for the table and the verdict."""

    results: TrainingResults

    def __str__(self) -> str:
        return reports.as_text(_tables(self.results))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write results.json and results.md. An earlier report moves to `earlier/N`."""
        reports.save(Path(folder), self.results, _tables(self.results), {})


def compare_training(
    build: Callable[[], torch.nn.Module],
    train: Callable[[torch.nn.Module], SupportsFloat],
    *,
    higher_is_better: bool,
    seeds: int = 5,
    bases: Sequence[str] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> TrainingComparison:
    """Train a model in each basis with your own function, and say which basis scores better.

    The generators of torch, numpy and `random` are seeded before `build`, and again before
    `train`. So with one seed, every basis gets the same order of data and the same augmentation.

    Args:
        build: returns a new model. Its layers should not name a basis.
        train: trains the model that it is given, on any device, and returns one number.
        higher_is_better: True for a score such as accuracy, and False for an error or a loss.
        seeds: how often each basis is trained.
        bases: some of "harmonic", "filtra", "filtra-full", "filtra-smooth" and "filtra-bilinear".
            By default, all that can build the model.
        out: a folder for the report. If training is cut short, the finished seeds are saved.

    Returns:
        The scores. Print them, read `.results`, or call `.save(folder)`.

    >>> import torch, filtra_escnn
    >>> from escnn import gspaces, nn
    >>> space = gspaces.rot2dOnR2(4)
    >>> image, features = space.type(space.trivial_repr), space.type(space.regular_repr)
    >>> def train(model):
    ...     optimiser = torch.optim.Adam(model.parameters(), lr=0.1)
    ...     for x in torch.randn(20, 8, 1, 9, 9):
    ...         loss = (model(image(x)).tensor - x).square().mean()
    ...         optimiser.zero_grad(), loss.backward(), optimiser.step()
    ...     return loss
    >>> build = lambda: nn.R2Conv(image, features, 3, padding=1)
    >>> comparison = filtra_escnn.compare_training(build, train, higher_is_better=False, seeds=3)
    >>> len(comparison.results["bases"]["filtra-full"]["scores"])
    3
    """
    building.require_builder(build)
    if not callable(train):
        raise TypeError(f"train is a {type(train).__name__}; use a function of the model")
    if not isinstance(higher_is_better, bool):
        raise TypeError(f"higher_is_better={higher_is_better!r}; use True or False")
    seeds = whole_number("seeds", seeds, 1)
    if bases is not None and (isinstance(bases, str) or not bases):
        raise ValueError(f"bases={bases!r} is not a list of bases; use ['harmonic', 'filtra'], say")
    for name in bases or ():
        require_one_of("bases", name, CONTENDERS)
    if out is not None:
        Path(out).mkdir(parents=True, exist_ok=True)

    notes: list[str] = []
    done: list[tuple[Run, Built, Scored]] = []
    with generators_kept():
        wanted = bases or building.contenders_for(building.specimen(build)[1], notes)
        names = building.usable(partial(building.built, build), wanted, bool(bases), notes)
        try:
            train_each(
                by_seed([Run(contender=name) for name in names], seeds),
                lambda run: building.built(build, run.contender),
                lambda run, model: _scored(train, model),
                lambda *one: done.append(one),
            )
        finally:
            whole_seeds = done[: len(done) - len(done) % len(names)]
            if whole_seeds and out is not None:
                _summary(whole_seeds, higher_is_better, notes).save(out)
    return _summary(done, higher_is_better, notes)


def _scored(train: Callable[[torch.nn.Module], SupportsFloat], model: torch.nn.Module) -> Scored:
    start = time.perf_counter()
    returned = train(model)
    if isinstance(returned, torch.Tensor | np.ndarray) and math.prod(returned.shape) == 1:
        returned = returned.item()
    if not isinstance(returned, Real):
        raise TypeError(f"train returns a {type(returned).__name__}; return one number, the score")
    if not building.named_layers(model):
        raise ValueError(building.NO_CONVOLUTION)
    score = float(returned) if math.isfinite(returned) else None
    return {"test": score, "training_seconds": time.perf_counter() - start}


def _summary(
    done: list[tuple[Run, Built, Scored]], higher_is_better: bool, notes: list[str]
) -> TrainingComparison:
    bases: dict[str, BasisScores] = {}
    for run, built, scored in done:
        empty: BasisScores = {"weights": built["weights"], "scores": [], "training_seconds": []}
        base = bases.setdefault(run.contender, empty)
        base["scores"].append(scored["test"])
        base["training_seconds"].append(scored["training_seconds"])
    return TrainingComparison(
        {
            "format": FORMAT,
            "environment": environment(checked_device(None)),
            "higher_is_better": higher_is_better,
            "notes": notes,
            "bases": bases,
            **pairs.paired({name: bases[name]["scores"] for name in bases}, higher_is_better),
        }
    )


def _tables(results: TrainingResults) -> reports.Report:
    bases = results["bases"]
    rows = [
        [
            name,
            f"{base['weights']:,}",
            reports.number(statistics.mean(base["training_seconds"])),
            pairs.mean_and_spread(base["scores"], ".4g"),
            pairs.as_cell(results["differences"].get(name), ".3g"),
        ]
        for name, base in bases.items()
    ]
    header = ["basis", "weights", "training time, s", "score", pairs.heading(list(bases))]
    seeds = len(next(iter(bases.values()))["scores"])
    title = (
        f"Seeds: {seeds}. A {'higher' if results['higher_is_better'] else 'lower'} score is better."
    )
    machine = reports.machine(results["environment"])
    return [reports.Table(title, header, rows), *results["notes"], machine, results["verdict"]]
