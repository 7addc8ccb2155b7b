"""The options of `filtra train`."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from ..._checks import require_one_of
from ..._hosts import preferred_host
from ..._math.grid import MAX_KERNEL_SIZE
from .. import building, reports
from ..contenders import CONTENDERS, HARMONIC, PLAIN, use_isotropic
from ..hardware import checked_device
from ..models import ARCHITECTURES
from ..parts import parse_group
from ..readers.arrays import CHANNEL_AXES
from ..readers.sizing import Size
from ..train.behaviour import Behaviour, structure
from ..train.built_in import RESNET, RESNET_RUN, BuiltIn
from ..train.data import Data, load
from ..train.experiment import run_experiment
from ..train.own_model import OwnModel
from ..train.poses import main_axis
from ..train.run import ROTATED, START, TASKS, Build, Run
from ..train.saved import SavedRuns
from ..train.summary import pictures, tables
from ..users_code import imported
from . import parsing

MAX_LEARNING_RATE = 1e30  # Adam's step has to fit in float32.
MAX_SIDE = 65535
ALL = [*CONTENDERS, PLAIN]
GROUP, MATCH, USUAL_RUN = "C8", "channels", Run(width=0.25)
NETWORKS = [*ARCHITECTURES, RESNET]
built_in_option = partial(Option, rich_help_panel="The built-in networks")


def _default(setting: str) -> str:
    usual, resnet = getattr(USUAL_RUN, setting), getattr(RESNET_RUN, setting)
    return str(usual) if usual == resnet else f"{usual}; {resnet} for {RESNET}"


def train_command(
    model: parsing.Model = None,
    data: Annotated[
        Path | None,
        Option(
            help="Folders of pictures, IDX or .amat files, CIFAR's batches, an .npz, "
            "or MODULE:FUNCTION that returns torch Datasets.",
            show_default="5,000 MNIST digits",
        ),
    ] = None,
    seeds: Annotated[int, Option(min=1, help="How many runs of each basis.")] = 1,
    basis: Annotated[
        list[str] | None,
        Option(help=f"Repeat for each of {', '.join(ALL)}.", show_default="all"),
    ] = None,
    task: Annotated[str, Option(help=" or ".join(TASKS) + ".")] = Run.task,
    size: Annotated[
        str | None,
        Option(help="Scale the images to SIDE or [DEPTHx]HEIGHTxWIDTH.", show_default=False),
    ] = None,
    rotate: Annotated[
        str | None,
        Option(
            help=f"Which images to rotate at random: {', '.join(ROTATED)}.",
            show_default="none for your classifier; otherwise as in the paper",
        ),
    ] = None,
    isotropic: parsing.Isotropic = False,
    channels: Annotated[
        str | None, Option(help="first or last, in an array.", show_default="told by the shape")
    ] = None,
    epochs: Annotated[int | None, Option(min=1, show_default=_default("epochs"))] = None,
    batch_size: Annotated[int | None, Option(min=1, show_default=_default("batch_size"))] = None,
    learning_rate: Annotated[
        list[float] | None,
        Option(
            help="Repeat it to choose for each basis on validation data.",
            show_default=_default("learning_rate"),
        ),
    ] = None,
    train_size: Annotated[int | None, Option(min=1, help="Train on this many images.")] = None,
    test_size: Annotated[int | None, Option(min=1, help="Validate and test on this many.")] = None,
    device: parsing.Device = None,
    out: Annotated[Path, Option(help="Where runs are kept, to resume.")] = Path("filtra-runs"),
    group: Annotated[
        str | None, built_in_option(help="C4, C8, D4, D8 and so on.", show_default=GROUP)
    ] = None,
    architecture: Annotated[
        str | None,
        built_in_option(
            help=", ".join(NETWORKS) + ".", show_default="backbone; wide-resnet in colour"
        ),
    ] = None,
    width: Annotated[
        float | None,
        built_in_option(help="A factor on the channels.", show_default=_default("width")),
    ] = None,
    kernel_size: Annotated[
        int | None, built_in_option(min=1, max=MAX_KERNEL_SIZE, show_default="5; 3 for wide-resnet")
    ] = None,
    match: Annotated[
        str | None, built_in_option(help="Equal channels, or equal weights.", show_default=MATCH)
    ] = None,
) -> None:
    """Train your model, or a built-in one, in each basis, and say which is better."""
    defaults = RESNET_RUN if architecture == RESNET else USUAL_RUN
    rates = list(dict.fromkeys(learning_rate or [defaults.learning_rate]))
    require_one_of("--task", task, TASKS)
    require_one_of("--rotate", "both" if rotate is None else rotate, ROTATED)
    require_one_of("--channels", channels or "first", CHANNEL_AXES)
    for contender in basis or ():
        require_one_of("--basis", contender, CONTENDERS if model else ALL)
    for rate in rates:
        parsing.require_positive("--learning-rate", rate, MAX_LEARNING_RATE)
    where = checked_device(device)
    template = replace(
        defaults,
        task=task,
        group=group,
        architecture=architecture,
        kernel_size=kernel_size,
        match=match,
        width=width,
        epochs=epochs or defaults.epochs,
        batch_size=batch_size or defaults.batch_size,
        rotate=rotate,
        isotropic=isotropic or None,
    )
    classifies = task == "classification"
    read = partial(load, data, train_size, test_size, channels=channels, uses_labels=classifies)

    build: Build
    behaviours: dict[str, Behaviour] = {}
    if model is None:
        template, frame = _sized(_checked_built_in(template, defaults), size, 2)
        images = read(size=frame, centre_strides=architecture != RESNET)
        template, build = _for_images(template, images), BuiltIn(images)
        preferred_host()  # Untimed: the first run would pay for importing it.
        runs = [build.sized(_of(name, template)) for name in dict.fromkeys(basis or ALL)]
    else:
        _refuse_built_in_options(template)
        template = replace(template, rotate=rotate or ("none" if classifies else "both"))
        function, notes = imported("--model", model), list[str]()
        specimen = building.specimen(function)[1]
        in_type = building.input_type(specimen)
        space = in_type.gspace.dimensionality if in_type else 0
        colours, dimensions = in_type.size if in_type and space else None, max(space, 2)
        if dimensions == 3 and not classifies:
            raise ValueError(f"--task {task} is for pictures; use classification for volumes")
        template, frame = _sized(template, size, dimensions)
        images = read(size=frame, centre_strides=False, colours=colours, dimensions=dimensions)
        if in_type and dimensions == 3 and template.rotate != "none":
            images = replace(images, axis=main_axis(in_type))
            about = "every axis" if images.axis is None else f"(x, y, z) = {images.axis}"
            notes.append(f"The volumes are rotated about {about}, as the model's group is.")
        build = own = OwnModel(function, images, where, behaviours)
        wanted = basis or building.contenders_for(specimen, notes)
        names = building.usable(lambda n: own.tried(_of(n, template)), wanted, bool(basis), notes)
        name = re.sub(r"\..*:", ":", Path(model).name)  # The same from any folder.
        template = replace(template, model=f"{name} ({structure(specimen)})")
        images = replace(images, notes=(*images.notes, *notes))
        runs = [_of(name, template) for name in names]

    saved = SavedRuns(out, images.fingerprint, behaviours)
    with use_isotropic(isotropic):
        results = run_experiment(template, runs, build, rates, seeds, images, where, saved)
    if results is not None:
        reports.save(out, results, tables(results), pictures(results["bases"], task))
        print(reports.contents(out), reports.as_text(tables(results)), sep="\n\n")


def _of(contender: str, template: Run) -> Run:
    start = None if contender in (HARMONIC, PLAIN) else START
    return replace(template, contender=contender, start=start)


def _sized(run: Run, size: str | None, dimensions: int) -> tuple[Run, Size | None]:
    if size is None:
        return run, None
    example = "x".join(["32", "48", "64"][-dimensions:])
    sides = parsing.sides("--size", size, f"64 or {example}")
    if len(sides) not in (1, dimensions) or max(sides) > MAX_SIDE:
        count = "three" if dimensions == 3 else "two"
        raise ValueError(
            f"--size {size} is not one or {count} sides of up to {MAX_SIDE}, like {example}"
        )
    frame = tuple(sides * (dimensions // len(sides)))
    return replace(run, size="x".join(map(str, frame))), frame


def _checked_built_in(run: Run, defaults: Run) -> Run:
    group, match = run.group or GROUP, run.match or MATCH
    width = defaults.width if run.width is None else run.width
    parse_group(group)
    require_one_of("--match", match, ("channels", "weights"))
    require_one_of("--architecture", run.architecture or "backbone", NETWORKS)
    if width is not None:
        parsing.require_positive("--width", width, parsing.MAX_WIDTH)
    if run.architecture == RESNET and run.kernel_size not in (None, 3):
        raise ValueError(f"--kernel-size {run.kernel_size} is not the ResNet's; leave it out")
    if run.kernel_size is not None and run.kernel_size % 2 == 0:
        raise ValueError(
            f"--kernel-size {run.kernel_size} puts the strides off centre; use an odd one"
        )
    return replace(run, group=group.upper(), match=match, width=width)


def _for_images(run: Run, images: Data) -> Run:
    architecture = run.architecture or ("backbone" if images.channels == 1 else "wide-resnet")
    usual_size = 3 if architecture == RESNET else ARCHITECTURES[architecture][1]
    return replace(run, architecture=architecture, kernel_size=run.kernel_size or usual_size)


def _refuse_built_in_options(run: Run) -> None:
    for name in "group", "architecture", "width", "kernel_size", "match":
        if (value := getattr(run, name)) is not None:
            option = name.replace("_", "-")
            raise ValueError(f"--{option} {value} is for the built-in networks; set it in --model")
