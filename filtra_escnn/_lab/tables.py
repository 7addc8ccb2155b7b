"""Results as tables, for the terminal and in Markdown."""

import io
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rich.table
from rich import box
from rich.console import Console

from .timing import Timing
from .training import TASKS


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


Report = list[Table | str]


def as_text(report: Report) -> str:
    file = io.StringIO()
    width = max(shutil.get_terminal_size().columns, 110)
    console = Console(file=file, width=width, markup=False, highlight=False, emoji=False)
    for part in report:
        if isinstance(part, str):
            console.print(part)
            continue
        table = rich.table.Table(box=box.SIMPLE_HEAD)
        for position, name in enumerate(part.header):
            table.add_column(name, justify="right" if position else "left", overflow="fold")
        for row in part.rows:
            table.add_row(*row)
        console.print(part.title, table)
    return "\n".join(line.rstrip() for line in file.getvalue().splitlines())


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


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def _milliseconds(timing: Timing) -> str:
    spread = (timing["high"] - timing["low"]) / 2 / timing["median"]
    return f"{_number(1e3 * timing['median'])} ±{spread:.0%}"


def _machine(environment: dict[str, Any]) -> str:
    hardware = environment["hardware"]
    device = hardware["gpu"] or f"{hardware['cpu']}, {hardware['threads']} threads"
    return f"{device}; " + ", ".join(f"{k} {v}" for k, v in environment["versions"].items()) + "."


def comparison(results: dict[str, Any]) -> Report:
    bases = results["bases"]
    first = next(iter(bases.values()))

    def row(label: str, cell: Callable[[Any], str]) -> list[str]:
        return [label, *map(cell, bases.values())]

    def worst(base: dict[str, Any], where: str) -> str:
        parts = [base] if base["error"] else base["layers"].values()
        return f"{np.max([part['error'][where] for part in parts]):.2g}"

    def by_algorithm(algorithm: str) -> list[list[str]]:
        return [
            row(
                "training step, ms", lambda b: _milliseconds(b["training_step_seconds"][algorithm])
            ),
            row("inference, ms", lambda b: _milliseconds(b["inference_seconds"][algorithm])),
            row("peak memory, MB", lambda b: _number(b["peak_memory_bytes"][algorithm] / 1e6)),
        ]

    def per_layer(title: str, cell: Callable[[Any], str]) -> Table:
        rows = [[n, *(cell(b["layers"][n]) for b in bases.values())] for n in first["layers"]]
        return Table(title, ["layer", *bases], rows)

    of = "error" if first["error"] else "worst layer's error"
    main = [
        row("weights", lambda b: f"{b['weights']:,}"),
        row("first build, ms", lambda b: _number(1e3 * b["first_build_seconds"])),
        row("later builds, ms", lambda b: _milliseconds(b["build_seconds"])),
        row("filter expansion, ms", lambda b: _milliseconds(b["expansion_seconds"])),
        *by_algorithm("dense"),
        row("checkpoint, MB", lambda b: _number(b["checkpoint_bytes"]["train"] / 1e6)),
        row("checkpoint in eval mode, MB", lambda b: _number(b["checkpoint_bytes"]["eval"] / 1e6)),
        row(f"{of} on the grid", lambda b: worst(b, "on_grid")),
        row(f"{of} off the grid", lambda b: worst(b, "off_grid")),
    ]
    choices = [
        [name, "×".join(map(str, layer["input_shape"])), layer["algorithm"], layer["reason"]]
        for name, layer in bases["filtra"]["layers"].items()
    ]
    return [
        Table("The effect of the basis (algorithm='dense')", ["", *bases], main),
        Table("The effect of the algorithm ('auto')", ["", *bases], by_algorithm("auto")),
        Table("What 'auto' ran", ["layer", "input", "algorithm", "why"], choices),
        per_layer(
            "Filter expansion per layer, forward and backward, ms",
            lambda layer: _milliseconds(layer["expansion_seconds"]),
        ),
        per_layer(
            "Error per layer, on / off the grid",
            lambda layer: "{on_grid:.2g} / {off_grid:.2g}".format(**layer["error"]),
        ),
        *results["notes"],
        "Times are medians, ± half their range. " + _machine(results["environment"]),
    ]


def score(base: dict[str, Any]) -> str:
    if base["mean"] is None:
        return "diverged"
    spread = "" if base["deviation"] is None else f" ± {base['deviation']:.1f}"
    return f"{base['mean']:.1f}{spread}"


def training(results: dict[str, Any]) -> Report:
    settings = results["settings"]

    def row(name: str, base: dict[str, Any]) -> list[str]:
        return [
            name,
            f"{base['weights']:,}",
            _number(max(run["build_seconds"] for run in base["runs"])),
            _number(float(np.mean([run["training_seconds"] for run in base["runs"]]))),
            f"{base['learning_rate']:g}",
            score(base),
        ]

    header = ["basis", "weights", "build time, s", "training time, s", "learning rate"]
    title = "{task}, {group}, {architecture} at width {width:g}, equal {match}".format(**settings)
    rows = [row(name, base) for name, base in results["bases"].items()]
    return [
        Table(title, [*header, f"test {TASKS[settings['task']]}"], rows),
        "{train:,} training and {test:,} test images".format(**settings["images"])
        + "; epochs: {epochs}; seeds: {seeds}".format(**settings)
        + (" (mean ± standard deviation)." if settings["seeds"] > 1 else "."),
        _machine(results["environment"]),
    ]
