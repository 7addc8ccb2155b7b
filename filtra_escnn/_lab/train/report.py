"""The table and pictures of an experiment."""

import numpy as np
from matplotlib.figure import Figure

from ..contenders import COLOURS
from ..figures import draw_filters
from ..reports import Report, Table, machine, number
from .results import BasisResults, Results
from .run import TASKS


def score(base: BasisResults) -> str:
    if base["mean"] is None:
        return "diverged"
    spread = "" if base["deviation"] is None else f" ± {base['deviation']:.1f}"
    return f"{base['mean']:.1f}{spread}"


def tables(results: Results) -> Report:
    def row(name: str, base: BasisResults) -> list[str]:
        building = number(max(run["build_seconds"] for run in base["runs"]))
        training = number(float(np.mean([run["training_seconds"] for run in base["runs"]])))
        rate = f"{base['learning_rate']:g}"
        return [name, f"{base['weights']:,}", building, training, rate, score(base)]

    settings = results["settings"]
    header = ["basis", "weights", "build time, s", "training time, s", "learning rate"]
    title = "{task}, {group}, {architecture} at width {width:g}, equal {match}".format_map(settings)
    rows = [row(name, base) for name, base in results["bases"].items()]
    sizes = "{images[train]:,} training and {images[test]:,} test images; epochs: {epochs}; "
    spread = " (mean ± standard deviation)." if settings["seeds"] != 1 else "."
    return [
        Table(title, [*header, f"test {TASKS[str(settings['task'])]}"], rows),
        (sizes + "seeds: {seeds}" + spread).format(**settings),
        *results["notes"],
        machine(results["environment"]),
    ]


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
            axes.plot(epochs, values.mean(axis=0), "o-", color=COLOURS[name], label=name)
            axes.fill_between(epochs, values.min(0), values.max(0), color=COLOURS[name], alpha=0.15)
    for axes, label in zip(panels, ("training loss", f"validation {TASKS[task]}"), strict=True):
        axes.set(xlabel="epoch", ylabel=label)
        axes.xaxis.get_major_locator().set_params(integer=True)
    panels[0].legend(frameon=False)
    return figure
