"""The manual's tables of the experiments, made from the results."""

import json
import math
import re
import statistics
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from filtra_escnn._lab.contenders import COLOURS

from . import design
from .angle_tables import AngleTables
from .cells import gap_cell, markdown
from .design import CONTENDERS, GROUPS, KERNEL_SIZES, TIMED, TIMED_ROW, Design, Trial
from .results import TIMES, of_the_paper

ROOT = Path(__file__).parents[2]
PAGES = (
    ROOT / "README.md",
    ROOT / "docs/reference/experiments.md",
    ROOT / "docs/reference/angles.md",
)
FIGURE = ROOT / "docs/accuracy-against-time.png"
ANGLE_FIGURE = ROOT / "docs/accuracy-against-angle.png"
BLOCK = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
LENGTHS = sorted([design.IMAGES, *design.OTHER_LENGTHS])
FAIR = 'harmonic, "auto"'  # The baseline that has the same algorithm as the FILTRA bases.
SHAPES = [(group, size) for group in GROUPS for size in KERNEL_SIZES]


class ManualTables(AngleTables):
    """A page names one of these methods in a comment, and gets what it returns."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.runs = of_the_paper(folder).runs
        self.design = Design(self.runs.__getitem__)
        self.times = json.loads((folder / TIMES).read_text())["seconds_per_image"]

    def filled(self, page: Path) -> str:
        text = page.read_text(encoding="utf-8")
        return BLOCK.sub(lambda m: f"{m[1]}{getattr(self, m[2])()}\n{m[3]}", text)

    def _scores(self, trials: list[Trial]) -> list[float | None]:
        scores = [self.runs[trial].test for trial in trials]
        return [None if math.isnan(score) else score for score in scores]

    def _against_harmonic(self, rows: dict[str, tuple[str, str, int]]) -> str:
        lines = []
        for label, row in rows.items():
            harmonic, *others = (self._scores(self.design.row(*row, name)) for name in CONTENDERS)
            gaps = [gap_cell(scores, harmonic) for scores in others]
            lines.append([label, len(harmonic), f"{statistics.mean(harmonic):.1f}", *gaps])
        return markdown(["", "seeds", *CONTENDERS], lines)

    def headline(self) -> str:
        scores = {"classification": "Accuracy, %", "orientation": "Angle error, °"}
        rows = [(task, "C8", size) for task in design.TASKS for size in KERNEL_SIZES]
        return self._against_harmonic({f"{scores[r[0]]}, {r[2]}×{r[2]}": r for r in rows})

    def accuracy(self) -> str:
        return self._of_task("classification")

    def angle_error(self) -> str:
        return self._of_task("orientation")

    def _of_task(self, task: str) -> str:
        return self._against_harmonic({f"{g}, {k}×{k}": (task, g, k) for g, k in SHAPES})

    def weights(self) -> str:
        def count(group: str, size: int, contender: str) -> str:
            trial = self.design.row("classification", group, size, contender)[0]
            return f"{self.runs[trial].weights:,}"

        rows = [[f"{g}, {k}×{k}", *(count(g, k, name) for name in CONTENDERS)] for g, k in SHAPES]
        return markdown(["", *CONTENDERS], rows)

    def rates(self) -> str:
        rows = []
        for task in design.TASKS:
            for size in KERNEL_SIZES:
                trials = [Trial(task, GROUPS[0], size, name) for name in CONTENDERS]
                rows.append([f"{task}, {size}×{size}", *map(self._rate_cell, trials)])
        return markdown(["", *CONTENDERS], rows)

    def _rate_cell(self, trial: Trial) -> str:
        tried, best = self.design.rates_tried(trial), self.design.tuned(trial).learning_rate
        return f"{best:g} ({min(tried):g} to {max(tried):g})"

    def speed(self) -> str:
        rows = []
        for shape, seconds in self.times.items():
            stock, *others = (seconds[name] for name in TIMED)
            rows.append(
                [shape, f"{stock * design.IMAGES:.0f} s", *(f"{stock / t:.1f}×" for t in others)]
            )
        return markdown(["", *TIMED], rows)

    def _curves(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The seconds of each length of training, and the accuracies by seed and length."""
        _, group, size = TIMED_ROW
        curves = {}
        for name, (contender, _) in TIMED.items():
            seconds = self.times[f"{group}, {size}×{size}"][name] * np.array(LENGTHS)
            scores = [self._scores(self.design.of_length(contender, images)) for images in LENGTHS]
            curves[name] = seconds, np.transpose(scores)
        return curves

    def against_time(self) -> str:
        curves = self._curves()
        shortest, *_, longest = zip(*(seconds for seconds, _ in curves.values()), strict=True)
        budget = round(math.sqrt(max(shortest) * min(longest)))  # Within every curve.
        at_budget = {
            name: [
                np.interp(math.log(budget), np.log(seconds), seed, math.nan, math.nan)
                for seed in scores
            ]
            for name, (seconds, scores) in curves.items()
        }
        rows = []
        for name, (seconds, scores) in curves.items():
            cells = map("{:.1f} in {:.0f} s".format, scores.mean(0), seconds)
            gap = "" if name == FAIR else gap_cell(at_budget[name], at_budget[FAIR])
            rows.append([name, *cells, f"{np.mean(at_budget[name]):.1f}", gap])
        lengths = (f"{images:,} images" for images in LENGTHS)
        return markdown(["", *lengths, f"At {budget} s", f"less {FAIR}"], rows)

    def figure(self) -> Figure:
        figure = Figure(figsize=(6.5, 3.8), layout="constrained")
        axes = figure.subplots()
        for name, (seconds, scores) in self._curves().items():
            contender, algorithm = TIMED[name]
            style = "o--" if algorithm == "dense" else "o-"
            axes.semilogx(seconds, scores.mean(0), style, color=COLOURS[contender], label=name)
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 3, 5)), major_formatter="{x:g}")
        axes.set(xlabel="training time on one thread, s", ylabel="test accuracy, %")
        axes.minorticks_off()
        figure.legend(frameon=False, loc="outside right center")
        return figure

    def protocol(self) -> str:
        rows = []
        for label, tuned in ("The paper's rate", False), ("Each tuned", True):
            for group in GROUPS:
                runs = [self.design.paper(group, name, tuned) for name in design.PAPER_CONTENDERS]
                harmonic, filtra = map(self._scores, runs)
                cells = [
                    f"{statistics.mean(self._scores(trials)):.1f} at {trials[0].learning_rate:g}"
                    for trials in runs
                ]
                rows.append(
                    [f"{label}, {group}", len(harmonic), *cells, gap_cell(filtra, harmonic)]
                )
        return markdown(["", "seeds", *design.PAPER_CONTENDERS, "difference"], rows)

    def protocol_rates(self) -> str:
        tried = {
            f"{group}, {name}": self.design.rates_tried(
                Trial("orientation", group, 5, name, "paper")
            )
            for group in GROUPS
            for name in design.PAPER_CONTENDERS
        }
        rates = sorted({rate for costs in tried.values() for rate in costs})
        rows = [
            [label, *(f"{costs[rate]:.1f}" if rate in costs else "" for rate in rates)]
            for label, costs in tried.items()
        ]
        return markdown(["", *(f"{rate:g}" for rate in rates)], rows)

    def cost(self) -> str:
        hours = sum(record.processor_seconds for record in self.runs.values()) / 3600
        return f"There are {len(self.runs)} runs, which took {hours:.1f} hours of one core."
