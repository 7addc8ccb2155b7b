"""One training run: one basis, one learning rate, one seed."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypedDict

import torch
import torch.nn.functional as F

from ..contenders import HARMONIC
from ..figures import Filters, first_filters
from ..parts import parse_group
from . import poses
from .data import Data, Images

# task → what its score is called
TASKS = {"classification": "accuracy, %", "orientation": "angle error, °"}
# --rotate → the images that it rotates
ROTATED = {"both": ("train", "test"), "train": ("train",), "test": ("test",), "none": ()}
# How a FILTRA basis draws its initial filters. Runs of two starts are different experiments.
START = "projected"


@dataclass(frozen=True, kw_only=True)
class Run:
    task: str = "classification"
    group: str | None = None  # This and the next four are for a built-in network.
    architecture: str | None = None
    kernel_size: int | None = None
    match: str | None = None
    width: float | None = None
    model: str | None = None  # The name and the digest of a user's.
    epochs: int = 6
    batch_size: int = 32
    size: str | None = None
    rotate: str | None = None  # None for the paper's poses.
    isotropic: bool | None = None  # Not False, so that runs without it keep their names.
    resampling: str | None = None  # Of a posed image. None is bilinear.
    weight_decay: float | None = None
    warm_up: float | None = None  # The share of steps before a linear decay. None is a cosine.
    contender: str = HARMONIC  # An experiment sets this and the rest.
    start: str | None = None
    learning_rate: float = 0.005
    seed: int = 0


class Built(TypedDict):
    weights: int
    build_seconds: float


class Scored(TypedDict):
    training_seconds: float
    test: float | None


class Outcome(Scored):
    training_loss: list[float | None]  # This and the next are by epoch.
    validation: list[float | None]
    filters: Filters


Build = Callable[[Run], torch.nn.Module]


def steps(run: Run, data: Data) -> int:
    return run.epochs * len(_batches(torch.arange(len(data.train.labels)), run.batch_size))


def _batches(order: torch.Tensor, size: int) -> tuple[torch.Tensor, ...]:
    batches = order.split(size)
    # Batch normalisation of vectors refuses a lone image.
    return batches[:-1] if len(batches[-1]) == 1 < len(batches[0]) else batches


def train(
    run: Run, model: torch.nn.Module, data: Data, device: torch.device, on_step: Callable[[], None]
) -> Outcome:
    """The model takes plain tensors, and gives a row for each image."""
    losses: list[float | None] = []
    curve: list[float | None] = []
    training_seconds = 0.0
    for loss, seconds in epochs(model, run, data, device, on_step):
        losses.append(loss)
        training_seconds += seconds
        curve.append(score(model, run, data, data.validation, device))
    return {
        "training_seconds": training_seconds,
        "training_loss": losses,
        "validation": curve,
        "test": score(model, run, data, data.test, device),
        "filters": first_filters(model),
    }


def epochs(
    model: torch.nn.Module,
    run: Run,
    data: Data,
    device: torch.device,
    on_step: Callable[[], None] = lambda: None,
    one_cycle: bool = True,
) -> Iterator[tuple[float, float]]:
    """Train with AdamW, and yield each epoch's loss and seconds.

    With one seed, every basis sees the same images in the same poses, and the same dropout.
    """
    optimiser = torch.optim.AdamW(
        model.parameters(), run.learning_rate, weight_decay=run.weight_decay or 0.0
    )
    schedule = one_cycle and torch.optim.lr_scheduler.OneCycleLR(
        optimiser,
        run.learning_rate,
        steps(run, data),
        pct_start=run.warm_up or 0.3,
        anneal_strategy="linear" if run.warm_up else "cos",
    )
    torch.manual_seed(run.seed)
    random = torch.Generator().manual_seed(run.seed)
    pixels, labels = data.train
    for _ in range(run.epochs):
        start = time.perf_counter()
        model.train()
        batches = _batches(torch.randperm(len(labels), generator=random), run.batch_size)
        drawn = _poses(run, data, "train", len(labels), random)
        total = torch.zeros((), device=device)
        for index in batches:
            pose = drawn[index].to(device)
            output = model(_shown(run, data, pixels[index].to(device), pose))
            if run.task == "classification":
                loss = F.cross_entropy(output, labels[index].to(device))
            else:
                loss = F.mse_loss(output, poses.up_vectors(pose))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            if schedule:
                schedule.step()
            total += loss.detach() * len(index)
            on_step()
        yield total.item() / sum(map(len, batches)), time.perf_counter() - start


def rotated(run: Run, data: Data) -> str:
    """Left to the paper, photographs are classified upright, and all else is rotated."""
    return run.rotate or ("none" if run.task == "classification" and data.channels > 1 else "both")


def _poses(run: Run, data: Data, split: str, count: int, random: torch.Generator) -> torch.Tensor:
    if split in ROTATED[rotated(run, data)]:
        if len(data.size) == 3:
            return poses.rotations_in_space(count, data.axis, random)
        return poses.rotations(count, run.group is not None and parse_group(run.group)[1], random)
    is_jittered = run.rotate is None and split == "train"
    return poses.jitters(count, random) if is_jittered else poses.upright(count, len(data.size))


def _shown(run: Run, data: Data, pixels: torch.Tensor, pose: torch.Tensor) -> torch.Tensor:
    return poses.posed(data, pixels, pose, run.task == "orientation", run.resampling or "bilinear")


@torch.no_grad()
def score(
    model: torch.nn.Module, run: Run, data: Data, images: Images, device: torch.device
) -> float:
    model.eval()
    drawn = _poses(run, data, "test", len(images.labels), torch.Generator().manual_seed(2**31))
    batches = zip(images.pixels.split(run.batch_size), drawn.split(run.batch_size), strict=True)
    output = torch.cat([model(_shown(run, data, x.to(device), p.to(device))) for x, p in batches])
    output = output.cpu()
    # An infinite variance in batch normalisation gives finite outputs, which mean nothing.
    variances = (value for name, value in model.named_buffers() if "running_" in name)
    if not all(t.isfinite().all() for t in (output, *model.parameters(), *variances)):
        return math.nan
    if run.task == "classification":
        return 100 * (output.argmax(dim=1) == images.labels).double().mean().item()
    target = poses.up_vectors(drawn)
    turn = torch.view_as_complex(output).angle() - torch.view_as_complex(target).angle()
    return math.degrees(((turn + math.pi) % (2 * math.pi) - math.pi).abs().mean().item())
