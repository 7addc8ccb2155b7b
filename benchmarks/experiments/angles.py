"""Networks that are tested at angles that they may never have seen: the design, and one run."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from filtra_escnn import use_basis
from filtra_escnn._hosts import preferred_host
from filtra_escnn._lab.hardware import environment
from filtra_escnn._lab.models import _Residual, count_weights
from filtra_escnn._lab.parts import equivariant_parts
from filtra_escnn._lab.reports import machine
from filtra_escnn._lab.train import poses
from filtra_escnn._lab.train.data import Data, Images, load
from filtra_escnn._lab.train.run import Run, epochs, score

CPU = torch.device("cpu")
HARMONIC, SMOOTH = "harmonic", "filtra-smooth"
# network → the fields of its layers, or of its stem and blocks
FIELDS = {
    "max-pool": (3, 6, 8, 16),
    "Gaussian pool": (3, 6, 8, 16),
    "residual": (2, 4, 12),
}
NETWORKS = "max-pool", "residual"
SIDE, CORNERS_SIDE, KERNEL_SIZE, HIDDEN_UNITS = 25, 41, 5, 64
ANGLES = np.arange(16) * 90 / 16  # A quarter turn further, every output is the same again.
CURVE_IMAGES = 500
SEEDS, MAIN_SEEDS = 3, 5


@dataclass(frozen=True)
class Trial:
    network: str
    group: str
    basis: str
    isotropic: bool = False
    shown: str = "upright"  # In training: or "turned", or "corner" for a small picture in one.
    images: int = 12_000
    epochs: int = 1
    batch_size: int = 32
    learning_rate: float = 0.02
    test_images: int = 4000
    seed: int = 0

    @property
    def has_curve(self) -> bool:
        return self.seed < SEEDS and replace(self, seed=0) in CURVES


@dataclass(frozen=True)
class Record:
    weights: int
    training_loss: float
    upright: float
    turned: float | None  # Each image by an angle of its own. A picture in a corner is not turned.
    by_angle: str | None  # At each of ANGLES.
    processor_seconds: float
    data: str
    machine: str


def with_and_without(trial: Trial) -> list[Trial]:
    return [trial, replace(trial, isotropic=True)]


def cases(networks: Sequence[str], groups: Sequence[str], basis: str, **rest: str) -> list[Trial]:
    ordinary = (Trial(network, group, basis, **rest) for network in networks for group in groups)
    return [trial for each in ordinary for trial in with_and_without(each)]


GAUSSIAN = Trial("Gaussian pool", "C32", SMOOTH, isotropic=True)
MAIN, AUGMENTED = cases(NETWORKS, ["C32"], SMOOTH), cases(NETWORKS, ["C32"], SMOOTH, shown="turned")
CURVES = [*MAIN, GAUSSIAN, *(trial for trial in AUGMENTED if not trial.isotropic)]
CORNERS = with_and_without(Trial("max-pool", "C8", SMOOTH, shown="corner", images=6000))
ROWS = {
    **dict.fromkeys(cases(["max-pool"], ["C8", "C16"], SMOOTH), SEEDS),
    **dict.fromkeys([*MAIN, *cases(NETWORKS, ["C32"], HARMONIC), GAUSSIAN], MAIN_SEEDS),
    **dict.fromkeys([*AUGMENTED, *CORNERS], SEEDS),
}


def trials() -> list[Trial]:
    return [replace(trial, seed=seed) for trial, seeds in ROWS.items() for seed in range(seeds)]


def read(folder: Path) -> Data:
    return load(folder)


class Classifier(nn.Module):
    """Equal fields under every group. It ends in a mean over the image and a maximum over turns."""

    def __init__(self, trial: Trial, classes: int) -> None:
        super().__init__()
        parts, fields = equivariant_parts(trial.group), FIELDS[trial.network]
        self.wrap, self.in_type, self.fields = parts.wrap, parts.image(1), fields[-1]
        kinds, layers = [self.in_type, *map(parts.fields, fields)], []
        for depth, (source, target) in enumerate(zip(kinds, kinds[1:], strict=False)):
            if trial.network == "residual" and depth:
                layers.append(_Residual(parts, source, target, KERNEL_SIZE, stride=2))
                continue
            layers.append(parts.conv(source, target, KERNEL_SIZE, bias=False))
            if trial.network != "residual":
                layers += [parts.norm(target), parts.relu(target)]
            if trial.network == "Gaussian pool" and depth < 2:
                layers.append(preferred_host().nn.PointwiseAvgPoolAntialiased(target, 1.0, 2))
            elif trial.network != "residual" and depth < 2:
                layers.append(parts.pool(target))
        if trial.network == "residual":
            layers += [parts.norm(kinds[-1]), parts.relu(kinds[-1])]
        self.body = nn.Sequential(*layers)
        self.head = nn.Sequential(
            nn.BatchNorm1d(self.fields),
            nn.Linear(self.fields, HIDDEN_UNITS),
            nn.ReLU(),
            nn.Linear(HIDDEN_UNITS, classes),
        )

    def forward(self, images: Tensor) -> Tensor:
        means = self.body(self.wrap(images, self.in_type)).tensor.mean((2, 3))
        return self.head(means.unflatten(1, (self.fields, -1)).amax(2))


def drawn_for(trial: Trial, data: Data) -> Data:
    """Each seed has images of its own. One interpolation scales and turns them, upright or not."""
    random = np.random.RandomState(trial.seed)

    def some(images: Images, count: int) -> Images:
        index = random.permutation(len(images.labels))[:count]
        pixels, labels = (tensor[index] for tensor in images)
        return Images(_in_corners(pixels, random) if trial.shown == "corner" else pixels, labels)

    side = CORNERS_SIDE if trial.shown == "corner" else SIDE
    train, test = some(data.train, trial.images), some(data.test, trial.test_images)
    return replace(data, train=train, test=test, size=(side, side))


def _in_corners(pixels: Tensor, random: np.random.RandomState) -> Tensor:
    small = F.avg_pool2d(pixels, 2)
    room = CORNERS_SIDE - small.shape[-1]
    corners = (random.randint(2, size=(len(small), 2)) * room).tolist()
    placed = zip(small, corners, strict=True)
    return torch.stack([F.pad(each, (x, room - x, y, room - y)) for each, (x, y) in placed])


@torch.no_grad()
def accuracy_at(model: nn.Module, data: Data, degrees: float) -> float:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    pixels, labels = (tensor[:CURVE_IMAGES] for tensor in data.test)
    pose = torch.tensor([[cos, -sin, 0], [sin, cos, 0]]).expand(len(labels), 2, 3)
    scores = torch.cat([model(x) for x in poses.posed(data, pixels, pose, False).split(50)])
    return 100 * (scores.argmax(1) == labels).double().mean().item()


def train(trial: Trial, data: Data) -> Record:
    data, start = drawn_for(trial, data), time.process_time()
    run = Run(
        group=trial.group,
        epochs=trial.epochs,
        batch_size=trial.batch_size,
        rotate="train" if trial.shown == "turned" else "none",
        learning_rate=trial.learning_rate,
        seed=trial.seed,
    )
    torch.manual_seed(trial.seed)
    with use_basis(trial.basis, algorithm="auto", isotropic=trial.isotropic):
        model = Classifier(trial, data.classes)
    *_, (loss, _) = epochs(model, run, data, CPU)

    def accuracy(rotate: str) -> float:
        return round(score(model, replace(run, rotate=rotate), data, data.test, CPU), 3)

    upright, turned = accuracy("none"), None if trial.shown == "corner" else accuracy("test")
    curve = [accuracy_at(model, data, angle) for angle in ANGLES if trial.has_curve]
    return Record(
        weights=count_weights(model),
        training_loss=round(loss, 4),
        upright=upright,
        turned=turned,
        by_angle=" ".join(f"{value:.1f}" for value in curve) or None,
        processor_seconds=round(time.process_time() - start, 1),
        data=data.fingerprint,
        machine=machine(environment(CPU)),
    )
