"""What the two commands' options have in common."""

from typing import Annotated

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
