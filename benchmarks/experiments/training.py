"""Training one run of the design."""

import time
from dataclasses import replace

import numpy as np
import torch
from torch.nn.utils.parametrize import register_parametrization

from filtra_escnn._hosts import is_filtra
from filtra_escnn._hosts.host import convolutions
from filtra_escnn._lab.models import count_weights
from filtra_escnn._lab.records import environment
from filtra_escnn._lab.reports import machine
from filtra_escnn._lab.train.built_in import BuiltIn
from filtra_escnn._lab.train.data import Data, Images
from filtra_escnn._lab.train.run import Run, epochs, score

from .design import BATCH_SIZE, WIDTH, Record, Trial

CPU = torch.device("cpu")


def run_of(trial: Trial) -> Run:
    return Run(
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


def drawn_for(trial: Trial, data: Data) -> Data:
    """Each seed has training images of its own, so that no result rests on one sample."""
    index = np.random.RandomState(trial.seed).permutation(len(data.train.labels))[: trial.images]
    return replace(data, train=Images(*(tensor[index] for tensor in data.train)))


def train(trial: Trial, data: Data) -> Record:
    run, data, start = run_of(trial), drawn_for(trial, data), time.process_time()
    torch.manual_seed(trial.seed)
    # The algorithm changes only the rounding, so the harmonic network takes the quicker one too.
    model = BuiltIn(data, algorithm="auto")(run)
    weights = count_weights(model)
    if trial.protocol == "paper":
        as_the_authors_have_it(model)
    ((loss, _),) = epochs(model, run, data, CPU, one_cycle=trial.protocol != "paper")
    is_judge = trial.seed < (2 if trial.protocol == "paper" else 1)
    return Record(
        weights=weights,
        training_loss=round(loss, 4),
        validation=round(score(model, run, data, data.validation, CPU), 3) if is_judge else None,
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
