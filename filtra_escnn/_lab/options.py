"""What the two commands' options have in common."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Option

MAX_WIDTH = 64
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N.", show_default="a GPU, if any")]
Isotropic = Annotated[
    bool, Option("--isotropic", help="Work on the inscribed disk, and low-pass before strides.")
]
Model = Annotated[
    str | None,
    Option(help="MODULE:FUNCTION that returns your model.", show_default="a built-in network"),
]


class Imported(NamedTuple):
    function: Callable
    package: str


def imported(option: str, value: str) -> Imported:
    location, _, function = value.rpartition(":")
    if not location or not function:
        raise ValueError(f"{option} {value} is not MODULE:FUNCTION, as in mine:build")
    folder, name = Path.cwd(), location
    if location.endswith(".py"):
        folder, name = Path(location).resolve().parent, Path(location).stem
    sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(name)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"{option}: importing {name} from {folder} fails ({cause})") from None
    if not callable(getattr(module, function, None)):
        raise ValueError(f"{option} {value}: {module.__file__} has no function {function!r}")
    return Imported(getattr(module, function), name.partition(".")[0])


def sides(option: str, value: str, example: str) -> list[int]:
    parts = value.lower().replace("x", ",").replace("×", ",").strip("()[], ").split(",")
    if not all(part.strip().isdecimal() and int(part) for part in parts):
        raise ValueError(f"{option} {value} is not positive whole numbers, like {example}")
    return [int(part) for part in parts]


def require_positive(option: str, value: float, most: float) -> None:
    if not 0 < value <= most:
        raise ValueError(
            f"{option} {value:g} is out of range; use a positive number up to {most:g}"
        )
