"""The manual's tables and plot of the experiments, made from the results."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path
from statistics import mean

import numpy as np
from matplotlib.figure import Figure

from filtra_escnn._lab.train import pairs

from . import angles, backbone, resnet, results
from .results import Record, Trial

ROOT = Path(__file__).parents[2]
PAGES = ROOT / "README.md", ROOT / "docs/reference/experiments.md"
FIGURE = ROOT / "docs/accuracy-against-angle.png"
BLOCK = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
SCORES = {"classification": "Accuracy, %", "orientation": "Angle error, °"}
# Under C8 on Fashion-MNIST, in the paper's OpenReview version.
PUBLISHED = {
    "classification": {"harmonic": 90.5, "filtra": 90.5, "plain": 89.3},
    "orientation": {"harmonic": 2.9, "filtra": 2.6, "plain": 3.1},
}


class ManualTables:
    """A page names one of these methods in a comment, and gets what it returns."""

    def __init__(self, folder: Path) -> None:
        self.runs: dict[Trial, Record] = {}
        for experiment in results.EXPERIMENTS.values():
            self.runs |= results.read(experiment, folder)

    def filled(self, page: Path) -> str:
        text = page.read_text(encoding="utf-8")
        return BLOCK.sub(lambda m: f"{m[1]}{getattr(self, m[2])()}\n{m[3]}", text)

    def _by_seed(self, trial: Trial, column: str = "test") -> list:
        seeds = takewhile(self.runs.__contains__, (replace(trial, seed=seed) for seed in count()))
        return [getattr(self.runs[each], column) for each in seeds]

    def resnet(self) -> str:
        """Means and standard deviations over the seeds that every network has, and the paper's."""
        rows = []
        for task in resnet.TASKS:
            scores = [self._by_seed(resnet.Trial(task, name)) for name in resnet.CONTENDERS]
            if seeds := min(map(len, scores)):
                cells = (_mean_and_deviation(each[:seeds]) for each in scores)
                rows.append([f"{SCORES[task]}: the ResNet", resnet.Trial.epochs, seeds, *cells])
            published = (PUBLISHED[task].get(name, "") for name in resnet.CONTENDERS)
            rows.append([f"{SCORES[task]}: the paper", 60, "", *published])
        return markdown(["", "epochs", "seeds", *resnet.CONTENDERS], rows)

    def resnet_differences(self) -> str:
        rows = []
        for task in resnet.TASKS:
            scores = [self._by_seed(resnet.Trial(task, name)) for name in resnet.CONTENDERS]
            if all(scores):
                rows.append([SCORES[task], *(gap_cell(each, scores[0]) for each in scores[1:])])
        return markdown(["", *resnet.CONTENDERS[1:]], rows)

    def headline(self) -> str:
        rows = []
        for task, size in backbone.ROWS:
            harmonic, *others = map(self._by_seed, backbone.row(task, size))
            cells = f"{mean(harmonic):.1f}", *(gap_cell(scores, harmonic) for scores in others)
            rows.append([f"{SCORES[task]}, {size}×{size}", len(harmonic), *cells])
        return markdown(["", "seeds", *backbone.CONTENDERS], rows)

    def protocol(self) -> str:
        rows = []
        for label, rates in backbone.PAPER_RATES.items():
            for group in backbone.PAPER_GROUPS:
                harmonic, filtra = map(self._by_seed, backbone.paper_row(group, rates))
                cells = f"{mean(harmonic):.1f}", f"{mean(filtra):.1f}", gap_cell(filtra, harmonic)
                rows.append([f"{label}, {group}", len(harmonic), *cells])
        return markdown(["", "seeds", *backbone.PAPER_CONTENDERS, "difference"], rows)

    def any_angle(self) -> str:
        rows = []
        for trial in angles.ROWS:
            if trial.shown != "corner" and not trial.isotropic:
                pair = angles.with_and_without(trial)
                label = f"{trial.network}, {trial.basis}, {trial.group}"
                rows.append([label, trial.shown, angles.ROWS[trial], *map(self._both, pair)])
        rows.append([f"Gaussian pool, {angles.SMOOTH}, C32", "upright"])
        rows[-1] += [angles.ROWS[angles.GAUSSIAN], "", self._both(angles.GAUSSIAN)]
        return markdown(["", "training images", "seeds", "ordinary", "isotropic"], rows)

    def _both(self, trial: angles.Trial) -> str:
        return " / ".join(f"{mean(self._by_seed(trial, c)):.1f}" for c in ("upright", "turned"))

    def corners(self) -> str:
        without, isotropic = (self._by_seed(trial, "upright") for trial in angles.CORNERS)
        cells = f"{mean(without):.1f}", f"{mean(isotropic):.1f}", gap_cell(isotropic, without)
        header = "", "seeds", "ordinary", "isotropic", "difference"
        return markdown(header, [["Accuracy, %", len(without), *cells]])

    def figure(self) -> Figure:
        figure = Figure(figsize=(8, 3.5), layout="constrained")
        panels = figure.subplots(1, len(angles.NETWORKS), sharey=True)
        for axes, network in zip(panels, angles.NETWORKS, strict=True):
            ordinary = angles.Trial(network, "C32", angles.SMOOTH)
            lines = {
                "as it is": (ordinary, "C3", "-"),
                "isotropic=True": (replace(ordinary, isotropic=True), "C0", "-"),
                "isotropic=True, Gaussian pools": (angles.GAUSSIAN, "C9", "-"),
                "trained on turned images": (replace(ordinary, shown="turned"), "gray", "--"),
            }
            for label, (trial, colour, line) in lines.items():
                if trial.network == network or network == "max-pool":
                    curves = [each.split() for each in self._by_seed(trial, "by_angle") if each]
                    curve = np.array(curves, float).mean(0)
                    axes.plot([*angles.ANGLES, 90], [*curve, curve[0]], line, c=colour, label=label)
            axes.set(title=f"{network} network", xlabel="angle of the test images, °")
            axes.set(xticks=np.arange(0, 91, 22.5), xlim=(0, 90))
        panels[0].set_ylabel("accuracy, %")
        figure.legend(handles=panels[0].lines, frameon=False, loc="outside lower center", ncols=4)
        return figure


def markdown(header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    header, *rows = (["", *map(str, cells), ""] for cells in (header, *rows))
    lines = [" | ".join(cells).strip() for cells in (header, *rows)]
    lines.insert(1, "|---|" + "--:|" * (len(header) - 3))
    return re.sub(r"(?<=[ *(])-(?=\d)", "−", "\n".join(lines))


def _mean_and_deviation(scores: list[float]) -> str:
    return f"{mean(scores):.1f}" + (f" ± {np.std(scores, ddof=1):.1f}" if len(scores) > 1 else "")


def gap_cell(scores: list[float], baseline: list[float]) -> str:
    """Bold if its interval leaves out zero."""
    gap = None if math.isnan(sum(scores + baseline)) else pairs.difference(scores, baseline)
    if gap is None:
        return "diverged"
    if gap["interval"] is None:
        return f"{gap['mean']:+.1f}"
    cell = f"{gap['mean']:+.1f} ± {gap['interval'][1] - gap['mean']:.1f}".replace("-0.0", "+0.0")
    return f"**{cell}**" if pairs.sign(gap) else cell
