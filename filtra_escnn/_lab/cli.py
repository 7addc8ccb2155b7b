"""The `filtra` command."""

import importlib
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import torch
import typer
from typer import Option

from .._checks import require_one_of
from .._conv.geometry import MAX_KERNEL_SIZE
from . import reports
from .compare.comparison import compare
from .contenders import CONTENDERS, PLAIN
from .models import ARCHITECTURES, backbone
from .parts import equivariant_parts, parse_group
from .records import checked_device
from .train.arrays import CHANNEL_AXES
from .train.data import load
from .train.experiment import run_experiment
from .train.report import pictures, tables
from .train.run import TASKS, Run

MAX_WIDTH = 64
MAX_LEARNING_RATE = 1e30  # Adam's step has to fit in float32.

app = typer.Typer(
    help="Compare FILTRA with the harmonic basis.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N.", show_default="a GPU, if any")]
Group = Annotated[str, Option(help="The built-in network's group: C4, C8, D4, D8 and so on.")]
Width = Annotated[float, Option(help="A factor on the built-in network's channels.")]


@app.command("compare")
def compare_command(
    model: Annotated[
        str | None,
        Option(help="MODULE:FUNCTION that returns your model.", show_default="the backbone"),
    ] = None,
    size: Annotated[str, Option("--input", help="Batch,channels,height,width.")] = "4,1,33,33",
    out: Annotated[Path | None, Option(help="A folder for JSON, Markdown and figures.")] = None,
    device: Device = None,
    group: Group = "C8",
    width: Width = 1.0,
    rounds: Annotated[int, Option(min=1, help="How often to repeat each timing.")] = 5,
    invariant: Annotated[bool, Option("--invariant", help="It returns invariants.")] = False,
) -> None:
    """Build one model in each basis, and measure its size, speed, memory and equivariance."""
    sides = size.replace("x", ",").strip("()[] ").split(",")
    if len(sides) != 4 or not all(side.strip().isdecimal() and int(side) for side in sides):
        raise ValueError(f"--input {size} is not batch,channels,height,width, like 4,1,33,33")
    shape = [int(side) for side in sides]
    if model is None:
        _require_positive("--width", width, MAX_WIDTH)
        parts = equivariant_parts(group)

        def build() -> torch.nn.Module:
            return backbone(parts, parts.image(shape[1]), width)[0]

        build.__name__ = f"the paper's backbone, {group}, width {width:g}"
    builder = build if model is None else _import_builder(model)
    print(compare(builder, shape, device=device, rounds=rounds, invariant=invariant, out=out))
    if out is not None:
        print(reports.contents(out))


def _import_builder(model: str) -> Callable[[], torch.nn.Module]:
    location, _, function = model.rpartition(":")
    if not location or not function:
        raise ValueError(f"--model {model} is not MODULE:FUNCTION, as in mine:build")
    folder, name = Path.cwd(), location
    if location.endswith(".py"):
        folder, name = Path(location).resolve().parent, Path(location).stem
    sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(name)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"--model: importing {name} from {folder} fails ({cause})") from None
    if not callable(getattr(module, function, None)):
        raise ValueError(f"--model {model}: {module.__file__} has no function {function!r}")
    return getattr(module, function)


@app.command("train")
def train_command(
    task: Annotated[str, Option(help=" or ".join(TASKS) + ".")] = "classification",
    group: Group = "C8",
    data: Annotated[
        Path | None,
        Option(help="IDX files, CIFAR-10's batches or an .npz.", show_default="5,000 MNIST digits"),
    ] = None,
    channels: Annotated[
        str | None, Option(help="first or last, in an .npz.", show_default="told by the shape")
    ] = None,
    seeds: Annotated[int, Option(min=1, help="How many runs of each basis.")] = 1,
    basis: Annotated[
        list[str] | None,
        Option(help=f"Repeat for each of {', '.join([*CONTENDERS, PLAIN])}.", show_default="all"),
    ] = None,
    architecture: Annotated[
        str | None,
        Option(help=", ".join(ARCHITECTURES) + ".", show_default="backbone; wide-resnet in colour"),
    ] = None,
    width: Width = 0.25,
    kernel_size: Annotated[
        int | None, Option(min=1, max=MAX_KERNEL_SIZE, show_default="5; 3 for wide-resnet")
    ] = None,
    match: Annotated[str, Option(help="Equal channels, or equal weights.")] = "channels",
    epochs: Annotated[int, Option(min=1)] = 6,
    batch_size: Annotated[int, Option(min=1)] = 32,
    learning_rate: Annotated[
        list[float] | None,
        Option(help="Repeat it to choose for each basis on validation data.", show_default="0.005"),
    ] = None,
    train_size: Annotated[int | None, Option(min=1, help="Train on this many images.")] = None,
    test_size: Annotated[int | None, Option(min=1, help="Validate and test on this many.")] = None,
    device: Device = None,
    out: Annotated[Path, Option(help="Where runs are kept, to resume.")] = Path("filtra-runs"),
) -> None:
    """Train the paper's tasks with each basis and with a plain CNN."""
    contenders = list(dict.fromkeys(basis or [*CONTENDERS, PLAIN]))
    rates = list(dict.fromkeys(learning_rate or [Run.learning_rate]))
    require_one_of("--task", task, TASKS)
    require_one_of("--channels", channels or "first", CHANNEL_AXES)
    require_one_of("--match", match, ("channels", "weights"))
    require_one_of("--architecture", architecture or "backbone", ARCHITECTURES)
    for contender in contenders:
        require_one_of("--basis", contender, [*CONTENDERS, PLAIN])
    for rate in rates:
        _require_positive("--learning-rate", rate, MAX_LEARNING_RATE)
    _require_positive("--width", width, MAX_WIDTH)
    if kernel_size is not None and kernel_size % 2 == 0:
        raise ValueError(f"--kernel-size {kernel_size} puts the strides off centre; use an odd one")
    parse_group(group)
    where = checked_device(device)

    images = load(
        data, train_size, test_size, channels=channels, uses_labels=task == "classification"
    )
    architecture = architecture or ("backbone" if images.channels == 1 else "wide-resnet")
    size = kernel_size or ARCHITECTURES[architecture][1]
    template = Run(task, group.upper(), architecture, size, epochs, batch_size, match, width)
    (out / "runs").mkdir(parents=True, exist_ok=True)
    results = run_experiment(template, contenders, rates, seeds, images, where, out)
    if results is None:
        return
    print(reports.as_text(tables(results)))
    reports.save(out, results, tables(results), pictures(results["bases"], task))
    print(reports.contents(out))


def _require_positive(option: str, value: float, most: float) -> None:
    if not 0 < value <= most:
        raise ValueError(
            f"{option} {value:g} is out of range; use a positive number up to {most:g}"
        )


def main() -> None:
    warnings.filterwarnings("ignore", message=".*py3nj")  # It is for SO(3) alone.
    try:
        app(prog_name="filtra")
    # torch raises RuntimeError when it cannot allocate a tensor.
    except (ValueError, TypeError, OSError, MemoryError, RuntimeError) as error:
        sys.exit("filtra: " + " ".join((str(error) or type(error).__name__).split()))
