"""The paper's two tasks under C8, as `filtra train --architecture resnet` runs them."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from filtra_escnn._lab.hardware import environment
from filtra_escnn._lab.models import count_weights
from filtra_escnn._lab.reports import machine
from filtra_escnn._lab.train.built_in import RESNET, RESNET_RUN, BuiltIn
from filtra_escnn._lab.train.data import Data, load
from filtra_escnn._lab.train.run import epochs, score

CPU = torch.device("cpu")
TASKS = "classification", "orientation"
CONTENDERS = "harmonic", "filtra", "filtra-smooth", "plain"
SEEDS = 3


@dataclass(frozen=True)
class Trial:
    task: str
    contender: str
    epochs: int = RESNET_RUN.epochs
    seed: int = 0


@dataclass(frozen=True)
class Record:
    weights: int
    training_loss: float
    validation: float
    test: float
    processor_seconds: float  # Of the training.
    data: str
    machine: str


def trials() -> list[Trial]:
    """Seed by seed, so that an interruption leaves whole pairs. The slow plain network is first."""
    return [
        Trial(task, contender, seed=seed)
        for task in TASKS
        for seed in range(SEEDS)
        for contender in reversed(CONTENDERS)
    ]


def read(folder: Path) -> Data:
    return load(folder, centre_strides=False)


def train(trial: Trial, data: Data) -> Record:
    run = replace(RESNET_RUN, group="C8", architecture=RESNET, kernel_size=3, match="channels")
    run, start = replace(run, **vars(trial)), time.process_time()
    torch.manual_seed(trial.seed)
    model = BuiltIn(data)(run)
    *_, (loss, _) = epochs(model, run, data, CPU)
    return Record(
        weights=count_weights(model),
        training_loss=round(loss, 4),
        processor_seconds=round(time.process_time() - start, 1),
        validation=round(score(model, run, data, data.validation, CPU), 3),
        test=round(score(model, run, data, data.test, CPU), 3),
        data=data.fingerprint,
        machine=machine(environment(CPU)),
    )
