"""The manual's tables and the plot of the experiments at any angle, from the finished runs."""

from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path
from statistics import mean

import numpy as np
from matplotlib.figure import Figure

from . import angles
from .angles import ANGLES, BASES, GAUSSIAN, GROUPS, NETWORKS, SMOOTH, Record, Trial
from .cells import gap_cell, markdown
from .results import at_any_angle


def cures(network: str) -> dict[str, Trial]:
    plain = Trial(network, GAUSSIAN.group, SMOOTH)
    return {
        "nothing": plain,
        "isotropic=True": replace(plain, isotropic=True),
        **({"that, and Gaussian pools": GAUSSIAN} if network == "max-pool" else {}),
        "training on turned images": replace(plain, shown="turned"),
        "that, and isotropic=True": replace(plain, isotropic=True, shown="turned"),
    }


class AngleTables:
    def __init__(self, folder: Path) -> None:
        self.angle_runs = at_any_angle(folder).runs

    def _records(self, trial: Trial) -> list[Record]:
        seeds = (replace(trial, seed=seed) for seed in count())
        return [self.angle_runs[each] for each in takewhile(self.angle_runs.__contains__, seeds)]

    def _paired(self, *trials: Trial) -> list[tuple[list[float], list[float]]]:
        """Each one's upright and turned scores, on the seeds that all of them have."""
        by_trial = zip(*zip(*map(self._records, trials), strict=False), strict=True)
        return [([r.upright for r in rows], [r.turned for r in rows]) for rows in by_trial]

    def any_angle(self) -> str:
        rows = []
        for network, basis, group in ((n, b, g) for n in NETWORKS for b in BASES for g in GROUPS):
            if pair := self._paired(*angles.with_and_without(Trial(network, group, basis))):
                (before, _), (upright, turned) = pair
                means = (f"{mean(up):.1f} / {mean(any_angle):.1f}" for up, any_angle in pair)
                gaps = gap_cell(turned, upright), gap_cell(upright, before)
                rows.append([f"{network}, {basis}, {group}", len(before), *means, *gaps])
        return markdown(["", "seeds", "without", "with", "gap", "cost"], rows)

    def cures(self) -> str:
        rows = []
        for network in NETWORKS:
            trials = cures(network)
            for label, trial in trials.items():
                if pair := self._paired(trial, trials["isotropic=True"]):
                    (upright, turned), (_, option) = pair
                    gap = "" if label == "isotropic=True" else gap_cell(turned, option)
                    means = f"{mean(upright):.1f}", f"{mean(turned):.1f}"
                    rows.append([f"{network}: {label}", len(upright), *means, gap])
        return markdown(["", "seeds", "upright", "turned", "turned, less the option's"], rows)

    def corners(self) -> str:
        (without, _), (isotropic, _) = self._paired(*angles.CORNERS)
        cells = f"{mean(without):.1f}", f"{mean(isotropic):.1f}", gap_cell(isotropic, without)
        header = "", "seeds", "without", "with", "difference"
        return markdown(header, [["Accuracy, %", len(without), *cells]])

    def long_training(self) -> str:
        (_, harmonic), (_, smooth) = self._paired(*angles.LONG)
        weights = (f"{self._records(trial)[0].weights:,}" for trial in angles.LONG)
        cells = f"{mean(harmonic):.1f}", f"{mean(smooth):.1f}", gap_cell(smooth, harmonic)
        rows = [["Accuracy, %", len(smooth), *cells], ["Weights", "", *weights, ""]]
        return markdown(["", "seeds", *BASES, "difference"], rows)

    def angles_cost(self) -> str:
        minutes = sum(record.processor_seconds for record in self.angle_runs.values()) / 60
        return (
            f"There are {len(self.angle_runs)} runs, which took {minutes:.0f} minutes of one core."
        )

    def angle_figure(self) -> Figure:
        figure = Figure(figsize=(8, 3.5), layout="constrained")
        panels = figure.subplots(1, len(NETWORKS), sharey=True)
        styles = {
            "nothing": ("as it is", "C3", "-"),
            "isotropic=True": ("isotropic=True", "C0", "-"),
            "that, and Gaussian pools": ("isotropic=True, Gaussian pools", "C9", "-"),
            "training on turned images": ("trained on turned images", "gray", "--"),
        }
        for axes, network in zip(panels, NETWORKS, strict=True):
            for name, trial in cures(network).items():
                if curves := [r.by_angle.split() for r in self._records(trial) if r.by_angle]:
                    curve, (label, colour, line) = np.array(curves, float).mean(0), styles[name]
                    axes.plot([*ANGLES, 90], [*curve, curve[0]], line, color=colour, label=label)
            axes.set(title=f"{network} network", xlabel="angle of the test images, °")
            axes.set(xticks=np.arange(0, 91, 22.5), xlim=(0, 90))
        panels[0].set_ylabel("accuracy, %")
        figure.legend(handles=panels[0].lines, frameon=False, loc="outside lower center", ncols=4)
        return figure
