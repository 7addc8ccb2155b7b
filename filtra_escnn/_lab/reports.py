"""Reports: tables for the terminal and in Markdown, and the folder that they are saved in."""

import io
import itertools
import json
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import rich.table
from matplotlib.figure import Figure
from rich import box
from rich.console import Console

from .hardware import Environment

DPI = 130
# Every file that either command writes beside runs/.
REPORT_FILES = ["results.json", "results.md"]
REPORT_FILES += [f"{name}.png" for name in ("curves", "errors", "filters", "layers")]
EARLIER = "earlier"
# A line under the header. Windows writes to a file in an encoding that has no "─".
RULE = box.Box(str(box.SIMPLE_HEAD).replace("─", "-"))


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


Report = list[Table | str]


def as_text(report: Report) -> str:
    file = io.StringIO()
    width = max(shutil.get_terminal_size().columns, 136)
    console = Console(file=file, width=width, markup=False, highlight=False, emoji=False)
    for part in report:
        if isinstance(part, str):
            console.print(part, soft_wrap=True)
            continue
        table = rich.table.Table(box=RULE)
        for position, name in enumerate(part.header):
            table.add_column(name, justify="right" if position else "left", overflow="fold")
        for row in part.rows:
            table.add_row(*row)
        console.print(part.title, table)
    return "\n".join(line.rstrip() for line in file.getvalue().splitlines())


def write_json(path: Path, value: object) -> None:
    """Write strict JSON, with null for NaN and infinity. An interruption leaves no half file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    finite = json.loads(json.dumps(value), parse_constant=lambda _: None)
    partial.write_text(json.dumps(finite, indent=1) + "\n")
    partial.replace(path)


def write_markdown(path: Path, report: Report) -> None:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))

    def line(cells: list[str]) -> str:
        return "| " + " | ".join(map(escaped, cells)) + " |"

    blocks = []
    for part in report:
        if isinstance(part, str):
            blocks.append(escaped(part))
        else:
            rule = "|---|" + "--:|" * (len(part.header) - 1)
            blocks.append(f"## {escaped(part.title)}")
            blocks.append("\n".join([line(part.header), rule, *map(line, part.rows)]))
    path.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def machine(environment: Environment) -> str:
    hardware = environment["hardware"]
    device = hardware["gpu"] or f"{hardware['cpu']}, {hardware['threads']} threads"
    return f"{device}; " + ", ".join(f"{k} {v}" for k, v in environment["versions"].items()) + "."


def save(out: Path, results: object, report: Report, pictures: dict[str, Figure]) -> None:
    """Write a report, after moving the whole of the one before it to earlier/N."""
    if present := _present(out):
        folders = (out / EARLIER / str(number) for number in itertools.count(1))
        folder = next(folder for folder in folders if not folder.exists())
        folder.mkdir(parents=True)
        for name in present:
            (out / name).rename(folder / name)
    write_json(out / "results.json", results)
    write_markdown(out / "results.md", report)
    for name, figure in pictures.items():
        figure.savefig(out / f"{name}.png", dpi=DPI)


def contents(out: Path) -> str:
    earlier = f" Earlier reports are in {out / EARLIER}." if (out / EARLIER).exists() else ""
    return f"Wrote {', '.join(_present(out))} to {out}.{earlier}"


def _present(out: Path) -> list[str]:
    return [name for name in REPORT_FILES if (out / name).exists()]
