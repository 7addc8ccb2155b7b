"""One training run: one basis, one learning rate, one seed."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from ..contenders import HARMONIC, PLAIN, use_contender
from ..figures import first_filters
from ..models import Network, count_weights
from ..parts import equivariant_parts, parse_group, plain_parts
from .data import Data, Images, posed, random_poses, up_vectors
from .results import Outcome

# task → what its score is called
TASKS = {"classification": "accuracy, %", "orientation": "angle error, °"}
# How a FILTRA basis draws its initial filters. Runs of two starts are different experiments.
START, FORMAT_1_START = "projected", "matern"


@dataclass(frozen=True)
class Run:
    task: str
    group: str
    architecture: str
    kernel_size: int
    epochs: int
    batch_size: int
    match: str
    width: float
    contender: str = HARMONIC  # An experiment sets this and the rest.
    start: str | None = None
    learning_rate: float = 0.005
    seed: int = 0


def build(run: Run, data: Data) -> Network:
    rotations, mirror = parse_group(run.group)
    order = rotations * (1 + mirror)
    classes = data.classes if run.task == "classification" else None
    settings = run.architecture, data.channels, classes, run.width, run.kernel_size
    if run.contender == PLAIN:
        return Network(plain_parts(order, order if run.match == "channels" else 1), *settings)
    with use_contender(run.contender):
        return Network(equivariant_parts(run.group), *settings)


def steps(run: Run, data: Data) -> int:
    return run.epochs * math.ceil(len(data.train.labels) / run.batch_size)


def train(run: Run, data: Data, device: torch.device, on_step: Callable[[], None]) -> Outcome:
    """Adam with a one-cycle schedule. Every basis sees the same images in the same poses."""
    equivariant_parts(run.group)  # Untimed: the first run would pay for importing the host.
    torch.manual_seed(run.seed)
    start = time.perf_counter()
    model = build(run, data).to(device)
    build_seconds = time.perf_counter() - start
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, run.learning_rate, steps(run, data))
    random = torch.Generator().manual_seed(run.seed)
    pixels, labels = (tensor.to(device) for tensor in data.train)

    losses: list[float | None] = []
    curve: list[float | None] = []
    training_seconds = 0.0
    for _ in range(run.epochs):
        start = time.perf_counter()
        model.train()
        order = torch.randperm(len(labels), generator=random).to(device)
        poses = _poses(run, data, len(labels), random).to(device)
        total = torch.zeros((), device=device)
        for index in order.split(run.batch_size):
            output = model(posed(data, pixels[index], poses[index], run.task == "orientation"))
            if run.task == "classification":
                loss = F.cross_entropy(output, labels[index])
            else:
                loss = F.mse_loss(output, up_vectors(poses[index]))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            total += loss.detach() * len(index)
            on_step()
        losses.append(total.item() / len(labels))
        training_seconds += time.perf_counter() - start
        curve.append(score(model, run, data, data.validation, device))
    return {
        "weights": count_weights(model),
        "build_seconds": build_seconds,
        "training_seconds": training_seconds,
        "training_loss": losses,
        "validation": curve,
        "test": score(model, run, data, data.test, device),
        "filters": first_filters(model),
    }


def _rotates(run: Run, data: Data) -> bool:
    # As in the paper, photographs are classified upright.
    return run.task == "orientation" or data.channels == 1


def _poses(run: Run, data: Data, count: int, random: torch.Generator) -> torch.Tensor:
    return random_poses(count, _rotates(run, data), parse_group(run.group)[1], random)


@torch.no_grad()
def score(model: Network, run: Run, data: Data, images: Images, device: torch.device) -> float:
    model.eval()
    poses = _poses(run, data, len(images.labels), torch.Generator().manual_seed(2**31))
    if not _rotates(run, data):
        poses[:] = torch.eye(2, 3)
    disk = run.task == "orientation"
    batches = zip(images.pixels.split(run.batch_size), poses.split(run.batch_size), strict=True)
    output = torch.cat([model(posed(data, x.to(device), p.to(device), disk)) for x, p in batches])
    output = output.cpu()
    # An infinite variance in batch normalisation gives finite outputs, which mean nothing.
    if not all(t.isfinite().all() for t in (output, *model.parameters(), *model.buffers())):
        return math.nan
    if run.task == "classification":
        return 100 * (output.argmax(dim=1) == images.labels).double().mean().item()
    turn = torch.view_as_complex(output).angle() - torch.view_as_complex(up_vectors(poses)).angle()
    return math.degrees(((turn + math.pi) % (2 * math.pi) - math.pi).abs().mean().item())
