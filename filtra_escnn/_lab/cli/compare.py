"""The options of `filtra compare`."""

from pathlib import Path
from typing import Annotated

import torch
from typer import Option

from .. import reports
from ..building import Builder, input_type, require_builder, specimen
from ..compare.arguments import examples_on, random_tensors
from ..compare.columns import first_calls
from ..compare.comparison import compare
from ..hardware import checked_device
from ..models import backbone
from ..parts import equivariant_parts
from ..users_code import failure_named, imported
from . import parsing

SHAPE = "4,1,33,33"


def compare_command(
    model: parsing.Model = None,
    inputs: Annotated[
        list[str] | None,
        Option(
            "--input",
            help="A random input's shape. Repeat it for each.",
            show_default=f"{SHAPE}, or with the first layer's channels",
        ),
    ] = None,
    examples: Annotated[
        str | None, Option(help="MODULE:FUNCTION that returns the model's arguments instead.")
    ] = None,
    out: Annotated[Path | None, Option(help="A folder for JSON, Markdown and figures.")] = None,
    device: parsing.Device = None,
    group: Annotated[str, Option(help="The built-in network's: C4, C8, D4 and so on.")] = "C8",
    width: Annotated[float, Option(help="A factor on the built-in network's channels.")] = 1.0,
    rounds: Annotated[int, Option(min=1, help="How often to repeat each timing.")] = 5,
    invariant: Annotated[bool, Option("--invariant", help="It returns invariants.")] = False,
    isotropic: parsing.Isotropic = False,
) -> None:
    """Build one model in each basis, and measure its size, speed, memory and equivariance."""
    if examples is not None and (inputs or model is None):
        raise ValueError(f"--examples {examples} needs --model, and takes the place of --input")
    shapes = [parsing.sides("--input", shape, SHAPE) for shape in inputs or [SHAPE]]
    if model is not None:
        build = imported("--model", model)
    elif len(shapes) == 1 and len(shapes[0]) == 4:
        build = _backbone(group, width, channels=shapes[0][1])
    else:
        raise ValueError(
            f"--input {' '.join(inputs or [])} is not one batch,channels,height,width, like {SHAPE}"
        )
    given = None
    if examples is not None:
        make = imported("--examples", examples)
        with failure_named(f"--examples {examples} fails"):
            given = make()
    elif len(shapes) > 1:
        given = random_tensors(shapes, checked_device(device))
    elif model is not None and not inputs:
        shapes[0][1] = _channels(build, shapes[0], checked_device(device))
    comparison = compare(
        build,
        shapes[0] if examples is None and len(shapes) == 1 else None,
        examples=given,
        device=device,
        rounds=rounds,
        invariant=invariant,
        isotropic=isotropic,
        out=out,
    )
    if out is not None:
        print(reports.contents(out), end="\n\n")
    print(comparison)


def _channels(build: Builder, shape: list[int], device: torch.device) -> int:
    """Those of this shape if the model runs on it, and otherwise its first layer's."""
    require_builder(build)
    basis, model = specimen(build, "dense")
    try:
        first_calls(model, basis, examples_on(device, random_tensors([shape], device)), [])
    except ValueError:
        if (in_type := input_type(model)) is not None:
            return in_type.size
    return shape[1]


def _backbone(group: str, width: float, channels: int) -> Builder:
    parsing.require_positive("--width", width, parsing.MAX_WIDTH)
    parts = equivariant_parts(group)

    def build() -> torch.nn.Module:
        return backbone(parts, parts.image(channels), width)[0]

    build.__name__ = f"the paper's backbone, {group}, width {width:g}"
    return build
