"""Results as pictures. Nothing here touches pyplot's global state."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .contenders import CONTENDERS, PLAIN

COLOURS = {name: f"C{index}" for index, name in enumerate(CONTENDERS)} | {PLAIN: "gray"}
MOST_ORIENTATIONS = 16
DPI = 130


def errors(bases: dict[str, Any], path: Path) -> None:
    """The error under each rotation: the model's or, failing that, its worst layer's."""
    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, base in bases.items():
        worst = {0.0: 0.0}
        for part in [base] if base["error"] else base["layers"].values():
            for element in part["error"]["elements"]:
                if not element["mirrored"]:
                    worst[element["angle"]] = max(worst.get(element["angle"], 0), element["error"])
        angles = sorted(worst)
        axes.plot(angles, [worst[a] for a in angles], "o-", color=COLOURS[name], label=name)
    whose = "model" if base["error"] else "worst layer"
    axes.set(
        xlabel="rotation, °", ylabel=f"relative error of the {whose}", xticks=range(0, 361, 45)
    )
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=DPI)


def filters(fields_by_basis: dict[str, list], path: Path) -> None:
    """A row for each field, and along it the filter of each of the field's channels."""
    rows = [
        (name, np.array(field, dtype=float)[:MOST_ORIENTATIONS])
        for name, fields in fields_by_basis.items()
        for field in fields
    ]
    columns = max(len(field) for _, field in rows)
    figure = Figure(figsize=(1.6 + 0.7 * columns, 0.5 + 0.7 * len(rows)), layout="constrained")
    for line, (name, field) in zip(
        figure.subplots(len(rows), columns, squeeze=False), rows, strict=True
    ):
        limit = np.abs(field).max()
        for position, axes in enumerate(line):
            axes.set(xticks=[], yticks=[], visible=position < len(field))
            if position < len(field):
                axes.imshow(field[position], cmap="RdBu_r", vmin=-limit, vmax=limit)
        line[0].set_ylabel(name, rotation=0, ha="right", va="center")
    figure.suptitle("First-layer filters and their rotations")
    figure.savefig(path, dpi=DPI)


def layer_times(bases: dict[str, Any], path: Path) -> None:
    layers = list(next(iter(bases.values()))["layers"])
    figure = Figure(figsize=(11, 1.5 + 0.45 * len(layers)), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    panels[2].sharex(panels[1])
    height = 0.8 / len(bases)
    for position, (name, base) in enumerate(bases.items()):
        for axes, algorithm in zip(panels, (None, "dense", "auto"), strict=True):
            times = [
                entry["step_seconds"][algorithm] if algorithm else entry["expansion_seconds"]
                for entry in base["layers"].values()
            ]
            low, median, high = (
                1e3 * np.array([t[k] for t in times]) for k in ("low", "median", "high")
            )
            axes.barh(
                np.arange(len(layers)) - 0.4 + (position + 0.5) * height,
                median,
                height,
                xerr=[median - low, high - median],
                color=COLOURS[name],
                label=None if algorithm else name,
            )
            axes.set_title(f"whole layer, {algorithm}" if algorithm else "filter expansion")
            axes.set_xlabel("forward and backward, ms")
    panels[0].set_yticks(range(len(layers)), layers, parse_math=False)
    panels[0].invert_yaxis()
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=DPI)


def learning_curves(bases: dict[str, Any], score: str, path: Path) -> None:
    """The mean over seeds, in a band from the lowest to the highest."""
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = figure.subplots(1, 2)
    curves = {"training_loss": "training loss", "validation": f"validation {score}"}
    for axes, (key, label) in zip(panels, curves.items(), strict=True):
        for name, base in bases.items():
            values = np.array([run[key] for run in base["runs"]], dtype=float)
            epochs = np.arange(1, values.shape[1] + 1)
            axes.plot(epochs, values.mean(axis=0), "o-", color=COLOURS[name], label=name)
            axes.fill_between(epochs, values.min(0), values.max(0), color=COLOURS[name], alpha=0.15)
        axes.set(xlabel="epoch", ylabel=label)
        axes.xaxis.get_major_locator().set_params(integer=True)
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=DPI)
