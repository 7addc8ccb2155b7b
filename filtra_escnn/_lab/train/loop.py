"""The loop over bases and seeds, for `filtra train` and `compare_training` alike."""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TypeVar

import torch

from ..contenders import PLAIN, use_contender
from ..models import count_weights
from ..users_code import seed_all
from . import pairs
from .run import Build, Built, Run, Scored

AnyScored = TypeVar("AnyScored", bound=Scored)


def by_seed(runs: Sequence[Run], seeds: int) -> list[Run]:
    """Every basis has one seed before any has the next, so an interruption leaves whole pairs."""
    return [replace(run, seed=seed) for seed in range(seeds) for run in runs]


def train_each(
    runs: Sequence[Run],
    build: Build,
    train: Callable[[Run, torch.nn.Module], AnyScored],
    keep: Callable[[Run, Built, AnyScored], None],
) -> None:
    """With one seed, every basis is trained with the same random numbers."""
    for number, run in enumerate(runs, start=1):
        seed_all(run.seed)
        start = time.perf_counter()
        model = build(run)
        seconds = time.perf_counter() - start
        seed_all(run.seed)  # Each basis draws another number of weights.
        # A call may build more layers.
        with nullcontext() if run.contender == PLAIN else use_contender(run.contender):
            outcome = train(run, model)
        keep(run, {"weights": count_weights(model), "build_seconds": seconds}, outcome)
        score = pairs.mean_and_spread([outcome["test"]], "g")
        rate = f", rate {run.learning_rate:g}" if run.group or run.model else ""
        label = f"{run.contender}{rate}, seed {run.seed}, score {score}"
        print(f"Finished {number} of {len(runs)}: {label}", file=sys.stderr)
