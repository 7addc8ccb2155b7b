"""The tables and pictures of a comparison."""

from collections.abc import Callable
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from ..._checks import by
from ..contenders import COLOURS
from ..figures import draw_filters
from ..reports import Report, Table, machine, number
from ..timing import Timing
from .results import ColumnResults, ComparisonResults, LayerResults, errors_of, worst_error


def tables(results: ComparisonResults) -> Report:
    bases = results["bases"]
    first = next(iter(bases.values()))

    def row(label: str, cell: Callable[[ColumnResults], str]) -> list[str]:
        return [label, *map(cell, bases.values())]

    def by_algorithm(name: str) -> list[list[str]]:
        return [
            row("training step, ms", lambda b: _milliseconds(b["training_step_seconds"][name])),
            row("inference, ms", lambda b: _milliseconds(b["inference_seconds"][name])),
            row("peak memory, MB", lambda b: number(b["peak_memory_bytes"][name] / 1e6)),
        ]

    def per_layer(title: str, cell: Callable[[LayerResults], str]) -> Table:
        rows = [[n, *(cell(b["layers"][n]) for b in bases.values())] for n in first["layers"]]
        return Table(title, ["layer", *bases], rows)

    of = "error" if first["error"] else "worst layer's error"
    main = [
        row("weights", lambda b: f"{b['weights']:,}"),
        row("first build, ms", lambda b: number(1e3 * b["first_build_seconds"])),
        row("later builds, ms", lambda b: _milliseconds(b["build_seconds"])),
        row("filter expansion, ms", lambda b: _milliseconds(b["expansion_seconds"])),
        *by_algorithm("dense"),
        row("checkpoint, MB", lambda b: number(b["checkpoint_bytes"]["train"] / 1e6)),
        row("checkpoint in eval mode, MB", lambda b: number(b["checkpoint_bytes"]["eval"] / 1e6)),
        row(f"{of} on the grid", lambda b: f"{worst_error(b, 'on_grid'):.2g}"),
        row(f"{of} off the grid", lambda b: f"{worst_error(b, 'off_grid'):.2g}"),
    ]
    choices = [line for name in first["layers"] for line in _choices(bases, name)]
    return [
        Table("The effect of the basis (algorithm='dense')", ["", *bases], main),
        Table("The effect of the algorithm ('auto')", ["", *bases], by_algorithm("auto")),
        _by_kind(bases),
        Table("What 'auto' ran", ["layer", "input", "bases", "algorithm", "why"], choices),
        per_layer(
            "What 'fastest' would run: training / inference",
            lambda layer: "{training} / {inference}".format(**layer["fastest"]),
        ),
        per_layer(
            "Filter expansion per layer, forward and backward, ms",
            lambda layer: _milliseconds(layer["expansion_seconds"]),
        ),
        per_layer(
            "Error per layer, on / off the grid",
            lambda layer: "{on_grid:.2g} / {off_grid:.2g}".format(**layer["error"]),
        ),
        *results["notes"],
        "Times are medians, ± half their range. " + machine(results["environment"]),
        results["verdict"],
    ]


def _by_kind(bases: dict[str, ColumnResults]) -> Table:
    def share(seconds: dict[str, float], kind: str) -> float:
        return seconds.get(kind, 0) / sum(seconds.values())

    times = [base["module_seconds"].values() for base in bases.values()]
    kinds = dict.fromkeys(kind for both in times for seconds in both for kind in seconds)
    rows = [
        [kind, *(" / ".join(f"{share(seconds, kind):.0%}" for seconds in both) for both in times)]
        for kind in sorted(kinds, key=lambda k: -sum(share(s, k) for both in times for s in both))
    ]
    title = "Where the time goes, with each basis's default algorithm: training step / inference"
    return Table(title, ["kind of module", *bases], rows)


def _choices(bases: dict[str, ColumnResults], name: str) -> list[list[str]]:
    """A row for each choice that the bases made for one layer."""
    made: dict[tuple[str, str], list[str]] = {}
    for basis, base in bases.items():
        layer = base["layers"][name]
        made.setdefault((layer["algorithm"], layer["reason"]), []).append(basis)
    shape = by(layer["input_shape"])
    return [[name, shape, ", ".join(b) if len(made) > 1 else "all", *c] for c, b in made.items()]


def _milliseconds(timing: Timing) -> str:
    spread = (timing["high"] - timing["low"]) / 2 / timing["median"]
    return f"{number(1e3 * timing['median'])} ±{spread:.0%}"


def pictures(results: ComparisonResults) -> dict[str, Figure]:
    bases = results["bases"]
    drawn = {"errors": _draw_errors(bases), "layers": _draw_layer_times(bases)}
    filters = {name: base["filters"] for name, base in bases.items()}
    return drawn | {"filters": draw_filters(filters)} if any(filters.values()) else drawn


def _draw_errors(bases: dict[str, ColumnResults]) -> Figure:
    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    axes = figure.subplots()
    parts = errors_of(next(iter(bases.values())))
    has_angles = not np.isnan([e["angle"] for part in parts for e in part["elements"]]).any()
    for (name, base), marker in zip(bases.items(), cycle("osD^v")):
        worst: dict[float, float] = {}
        for part in errors_of(base):
            for index, element in enumerate(part["elements"], start=1):
                if not element["mirrored"]:
                    place = element["angle"] if has_angles else index
                    worst[place] = max(worst.get(place, 0), element["error"])
        # No line joins them: between the group's angles the error is far larger.
        axes.plot([*worst], [*worst.values()], marker, color=COLOURS[name], mfc="none", label=name)
    label = "relative error of the " + ("model" if base["error"] else "worst layer")
    axes.set(xlabel="element of the group", ylabel=label)
    if has_angles:
        axes.set(xlabel="rotation, °", xticks=range(0, 361, 45))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def _draw_layer_times(bases: dict[str, ColumnResults]) -> Figure:
    names = list(next(iter(bases.values()))["layers"])
    figure = Figure(figsize=(11, 1.5 + 0.45 * len(names)), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    panels[2].sharex(panels[1])
    height = 0.8 / len(bases)
    for axes, algorithm in zip(panels, (None, "dense", "auto"), strict=True):
        for position, (name, base) in enumerate(bases.items()):
            times = [
                layer["step_seconds"][algorithm] if algorithm else layer["expansion_seconds"]
                for layer in base["layers"].values()
            ]
            low, mid, high = 1e3 * np.array([(t["low"], t["median"], t["high"]) for t in times]).T
            rows = np.arange(len(names)) - 0.4 + (position + 0.5) * height
            style = {"color": COLOURS[name], "label": None if algorithm else name}
            axes.barh(rows, mid, height, xerr=[mid - low, high - mid], **style)
        axes.set_title(f"whole layer, {algorithm}" if algorithm else "filter expansion")
        axes.set_xlabel("forward and backward, ms")
    panels[0].set_yticks(range(len(names)), names, parse_math=False)
    panels[0].invert_yaxis()
    figure.legend(loc="outside upper center", ncols=len(bases), frameon=False)
    return figure
