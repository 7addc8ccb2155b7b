"""Which runs the experiments consist of."""

import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

TASKS = "classification", "orientation"
GROUPS = "C8", "D8"
KERNEL_SIZES = 5, 3
CONTENDERS = "harmonic", "filtra", "filtra-full", "filtra-smooth", "plain"
WIDTH, SIDE, BATCH_SIZE = 0.25, 17, 32
IMAGES = 9600  # A run passes once over this many.

# (task, group, kernel size) → seeds, for intervals of about half a point by the spread of the first
# few. The plain CNN is so far behind that three tell.
MAIN_ROWS = {
    ("classification", "C8", 5): 48,
    ("classification", "C8", 3): 30,
    ("orientation", "C8", 5): 20,
    ("orientation", "C8", 3): 10,
}
OTHER_SEEDS, PLAIN_SEEDS = 5, 3
# Where the search for a learning rate begins, for the equivariant networks and for the plain one.
FIRST_RATES = {"classification": (0.004, 0.002), "orientation": (0.016, 0.002)}
TIMED_ROW = "classification", "C8", 5
OTHER_LENGTHS, LENGTH_SEEDS = (IMAGES // 4, IMAGES // 2), 10
# label → (contender, algorithm). escnn itself runs the first.
TIMED = {'harmonic, "dense"': ("harmonic", "dense"), 'harmonic, "auto"': ("harmonic", "auto")}
TIMED |= {contender: (contender, "auto") for contender in CONTENDERS[1:]}

# The paper's protocol: a constant rate, no biases, and FILTRA's weights as its authors scale them.
PAPER_CONTENDERS = "harmonic", "filtra-bilinear"
PAPER_RATE, PAPER_SEEDS = 5e-5, 10


@dataclass(frozen=True)
class Trial:
    task: str
    group: str
    kernel_size: int
    contender: str
    protocol: str = "ours"
    images: int = IMAGES
    learning_rate: float = math.nan
    seed: int = 0

    def seeds(self, count: int) -> list["Trial"]:
        return [replace(self, seed=seed) for seed in range(count)]


@dataclass(frozen=True)
class Record:
    """A score is NaN if the run diverged."""

    weights: int
    training_loss: float
    validation: float | None  # Only the seeds that choose a learning rate have one.
    test: float
    processor_seconds: float
    data: str
    machine: str


class Design:
    """The learning rates depend on earlier runs, so the design unfolds as those are asked for."""

    def __init__(self, record: Callable[[Trial], Record]) -> None:
        self.record = record  # It may train the run first.

    def row(self, task: str, group: str, size: int, contender: str) -> list[Trial]:
        seeds = MAIN_ROWS.get((task, group, size), OTHER_SEEDS)
        trial = self.tuned(Trial(task, group, size, contender))
        return trial.seeds(PLAIN_SEEDS if contender == "plain" else seeds)

    def of_length(self, contender: str, images: int) -> list[Trial]:
        trials = self.row(*TIMED_ROW, contender)[:LENGTH_SEEDS]
        return [replace(trial, images=images) for trial in trials]

    def paper(self, group: str, contender: str, tuned: bool) -> list[Trial]:
        trial = Trial("orientation", group, 5, contender, "paper", learning_rate=PAPER_RATE)
        return (self.tuned(trial) if tuned else trial).seeds(PAPER_SEEDS)

    def tuned(self, trial: Trial) -> Trial:
        costs = self.rates_tried(trial)
        return replace(trial, learning_rate=min(costs, key=costs.__getitem__))

    def rates_tried(self, trial: Trial) -> dict[float, float]:
        """Rate → validation cost, on a ladder that grows until the best is at neither end."""
        if trial.protocol == "paper":
            first, factor, judges = 27 * PAPER_RATE, 3, trial.seeds(2)
        else:
            first, factor = FIRST_RATES[trial.task][trial.contender == "plain"], 2
            judges = [replace(trial, group=group, seed=0) for group in GROUPS]

        def rate(rung: int) -> float:
            return float(f"{first * factor**rung:g}")

        costs: dict[int, float] = {}
        rungs = {0}
        while rungs:
            for rung in sorted(rungs):
                runs = [replace(judge, learning_rate=rate(rung)) for judge in judges]
                costs[rung] = statistics.mean(map(self._cost, runs))
            best = min(sorted(costs), key=costs.__getitem__)
            rungs = {best - 1, best + 1} - costs.keys()
        return {rate(rung): costs[rung] for rung in sorted(costs)}

    def _cost(self, trial: Trial) -> float:
        score = self.record(trial).validation
        if math.isnan(score):
            return math.inf
        return -score if trial.task == "classification" else score

    def trials(self, task: str) -> Iterator[Trial]:
        """Every run whose test score is reported, the main rows first."""
        rows = [(task, group, size) for group in GROUPS for size in KERNEL_SIZES]
        for row in sorted(rows, key=lambda row: row not in MAIN_ROWS):
            for contender in CONTENDERS:
                yield from self.row(*row, contender)
        if task == TIMED_ROW[0]:
            for images in OTHER_LENGTHS:
                for contender in CONTENDERS:
                    yield from self.of_length(contender, images)
        if task == "orientation":
            for group in GROUPS:
                for contender in PAPER_CONTENDERS:
                    yield from self.paper(group, contender, tuned=False)
                    yield from self.paper(group, contender, tuned=True)
