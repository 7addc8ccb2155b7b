"""The paper's network at a quarter of its width, in a short training with many seeds."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch.nn.utils.parametrize import register_parametrization

from filtra_escnn._hosts import is_filtra
from filtra_escnn._hosts.host import convolutions
from filtra_escnn._lab.hardware import environment
from filtra_escnn._lab.models import count_weights
from filtra_escnn._lab.reports import machine
from filtra_escnn._lab.train.built_in import BuiltIn
from filtra_escnn._lab.train.data import Data, Images, load
from filtra_escnn._lab.train.run import Run, epochs, score

CPU = torch.device("cpu")
CONTENDERS = "harmonic", "filtra", "filtra-full", "filtra-smooth", "plain"
WIDTH, SIDE, BATCH_SIZE = 0.25, 17, 32
# (task, kernel size) → the seeds, and each contender's learning rate, chosen on validation images
ROWS = {
    ("classification", 5): (48, [0.004, 0.004, 0.004, 0.008, 0.001]),
    ("classification", 3): (30, [0.008, 0.008, 0.008, 0.008, 0.001]),
    ("orientation", 5): (20, [0.016, 0.016, 0.008, 0.008, 0.002]),
    ("orientation", 3): (10, [0.016, 0.016, 0.016, 0.016, 0.002]),
}
PLAIN_SEEDS = 3  # It is so far behind that three tell.

# The paper's protocol: a constant rate, no biases, and FILTRA's weights as its authors scale them.
PAPER_CONTENDERS, PAPER_GROUPS, PAPER_SEEDS = ("harmonic", "filtra-bilinear"), ("C8", "D8"), 10
PAPER_RATES = {"The paper's rate": (5e-5, 5e-5), "Each tuned": (0.00405, 0.00135)}


@dataclass(frozen=True)
class Trial:
    task: str
    group: str
    kernel_size: int
    contender: str
    protocol: str
    images: int  # A run passes once over this many.
    learning_rate: float
    seed: int = 0


@dataclass(frozen=True)
class Record:
    weights: int
    training_loss: float
    test: float
    processor_seconds: float
    data: str
    machine: str


def row(task: str, size: int) -> list[Trial]:
    both = zip(CONTENDERS, ROWS[task, size][1], strict=True)
    return [Trial(task, "C8", size, name, "ours", 9600, rate) for name, rate in both]


def paper_row(group: str, rates: tuple[float, float]) -> list[Trial]:
    both = zip(PAPER_CONTENDERS, rates, strict=True)
    return [Trial("orientation", group, 5, name, "paper", 9600, rate) for name, rate in both]


def trials() -> list[Trial]:
    seeds = {}
    for key, (count, _) in ROWS.items():
        seeds |= {each: PLAIN_SEEDS if each.contender == "plain" else count for each in row(*key)}
    for group in PAPER_GROUPS:
        for rates in PAPER_RATES.values():
            seeds |= dict.fromkeys(paper_row(group, rates), PAPER_SEEDS)
    return [replace(trial, seed=seed) for trial, count in seeds.items() for seed in range(count)]


def read(folder: Path) -> Data:
    return load(folder, size=(SIDE, SIDE))


def train(trial: Trial, data: Data) -> Record:
    run = Run(
        task=trial.task,
        group=trial.group,
        architecture="backbone",
        kernel_size=trial.kernel_size,
        match="channels",
        width=WIDTH,
        epochs=1,
        batch_size=BATCH_SIZE,
        contender=trial.contender,
        learning_rate=trial.learning_rate,
        seed=trial.seed,
    )
    # Each seed has training images of its own, so that no result rests on one sample.
    index = np.random.RandomState(trial.seed).permutation(len(data.train.labels))[: trial.images]
    data = replace(data, train=Images(*(tensor[index] for tensor in data.train)))
    start = time.process_time()
    torch.manual_seed(trial.seed)
    # The algorithm changes only the rounding, so the harmonic network takes the quicker one too.
    model = BuiltIn(data, algorithm="auto")(run)
    weights = count_weights(model)
    if trial.protocol == "paper":
        as_the_authors_have_it(model)
    ((loss, _),) = epochs(model, run, data, CPU, one_cycle=trial.protocol != "paper")
    return Record(
        weights=weights,
        training_loss=round(loss, 4),
        test=round(score(model, run, data, data.test, CPU), 3),
        processor_seconds=round(time.process_time() - start, 1),
        data=data.fingerprint,
        machine=machine(environment(CPU)),
    )


class Scaled(torch.nn.Module):
    def __init__(self, scales: torch.Tensor) -> None:
        super().__init__()
        self.register_buffer("scales", scales)

    def forward(self, weights: torch.Tensor) -> torch.Tensor:
        return weights * self.scales

    def right_inverse(self, weights: torch.Tensor) -> torch.Tensor:
        return weights / self.scales


def as_the_authors_have_it(model: torch.nn.Module) -> None:
    """No biases, and FILTRA's weights are the taps of its filters κ. The start is unchanged."""
    for _, layer, _ in convolutions(model):
        if layer.bias is not None:
            layer.bias.requires_grad_(False)  # It is zero.
        if is_filtra(layer):
            (block,) = layer.basisexpansion._expansion._blocks
            # They put each filter along a direction of length 1.
            ours = np.linalg.norm(block.directions.vectors, axis=1, keepdims=True) * block.scales
            scales = torch.tensor(1 / ours, dtype=torch.float32)[:, None].expand(block.shape)
            register_parametrization(layer, "weights", Scaled(scales.flatten()))
