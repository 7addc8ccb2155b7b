"""The table and pictures of an experiment."""

from statistics import mean

import numpy as np
from matplotlib.figure import Figure

from ..contenders import COLOURS
from ..figures import draw_filters
from ..reports import Report, Table, machine, number
from . import pairs
from .experiment import BasisResults, Results
from .run import TASKS
from .saved import SavedRun


def tables(results: Results) -> Report:
    places = list(dict.fromkeys(_place(r) for b in results["bases"].values() for r in b["runs"]))
    marks = {place: f" ({n})" if len(places) > 1 else "" for n, place in enumerate(places, 1)}

    def row(name: str, base: BasisResults) -> list[str]:
        """Times from different places are never averaged."""
        building, training = [], []
        for place, mark in marks.items():
            if runs := [run for run in base["runs"] if _place(run) == place]:
                building.append(number(max(run["build_seconds"] for run in runs)) + mark)
                training.append(number(mean(run["training_seconds"] for run in runs)) + mark)
        times, rate = map(", ".join, (building, training)), f"{base['learning_rate']:g}"
        score = pairs.mean_and_spread([run["test"] for run in base["runs"]])
        gap = pairs.as_cell(results["differences"].get(name))
        return [name, f"{base['weights']:,}", *times, rate, score, gap]

    settings, bases = results["settings"], results["bases"]
    header = ["basis", "weights", "build time, s", "training time, s", "learning rate"]
    header += [f"test {TASKS[str(settings['task'])]}", pairs.heading(list(bases))]
    built_in = "{task}, {group}, {architecture} at width {width:g}, equal {match}"
    title = ("{task}, {model}" if "model" in settings else built_in).format_map(settings)
    title += ", isotropic" * ("isotropic" in settings)
    noun = "volumes" if str(settings["size"]).count("×") == 2 else "images"
    sizes = "{images[train]:,} training and {images[test]:,} test " + noun + " of {size}; "
    sizes += "rotated: {rotate}; epochs: {epochs}; seeds: {seeds}"
    spread = " (mean ± standard deviation)." if settings["seeds"] != 1 else "."
    counts = (f"{name!r} {a:,}/{b:,}/{c:,}" for name, (a, b, c) in results["classes"].items())
    classes = f"Classes, with their training/validation/test {noun}: {', '.join(counts)}."
    return [
        Table(title, header, [row(name, base) for name, base in bases.items()]),
        (sizes + spread).format_map(settings),
        *([classes] if results["classes"] else []),
        *results["notes"],
        *(f"{mark} {place}".strip() for place, mark in marks.items()),
        results["verdict"],
    ]


def _place(run: SavedRun) -> str:
    return machine(run["environment"]) if run["environment"] else "The machine was not recorded."


def pictures(bases: dict[str, BasisResults], task: str) -> dict[str, Figure]:
    learned = {name: base["runs"][0]["filters"] for name, base in bases.items()}
    curves = {"curves": draw_curves(bases, task)}
    return curves | {"filters": draw_filters(learned)} if any(learned.values()) else curves


def draw_curves(bases: dict[str, BasisResults], task: str) -> Figure:
    """The mean over seeds, in a band from the lowest to the highest."""
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = figure.subplots(1, 2)
    for name, base in bases.items():
        curves = np.array([(r["training_loss"], r["validation"]) for r in base["runs"]], float)
        epochs = np.arange(1, curves.shape[2] + 1)
        for axes, values in zip(panels, curves.swapaxes(0, 1), strict=True):
            axes.plot(epochs, values.mean(0), "o-", color=COLOURS[name], label=name)
            axes.fill_between(epochs, values.min(0), values.max(0), color=COLOURS[name], alpha=0.15)
    for axes, quantity in zip(panels, ("training loss", f"validation {TASKS[task]}"), strict=True):
        axes.set(xlabel="epoch", ylabel=quantity)
        axes.xaxis.get_major_locator().set_params(integer=True)
    panels[0].legend(frameon=False)
    return figure
