"""Comparing the scores of bases seed by seed, and saying what follows."""

import math
import statistics
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import TypedDict

from scipy.special import stdtr, stdtrit  # Student's distribution, and its inverse.

from ..contenders import HARMONIC
from ..reports import listed

LEVEL, POWER = 0.05, 0.8  # How often a verdict may find a difference falsely, and should truly.
MOST_SEEDS = 1000
SEEDS_FOR_SIGNS = 6  # From this many on, equal differences pass a sign test at LEVEL.
ROUNDING = {"rel_tol": 3e-7, "abs_tol": 1e-12}  # Scores as close as this are a tie.

Scores = Sequence[float | None]  # By seed. None marks a divergence.


class Difference(TypedDict):
    """A basis's score less the baseline's."""

    mean: float
    interval: list[float] | None  # None where the seeds show no spread to judge by.
    p_value: float
    significant: bool
    seeds: int
    seeds_needed: int | None  # None if these seeds tell already, or if MOST_SEEDS would not.


class Paired(TypedDict):
    differences: dict[str, Difference | None]
    verdict: str


def baseline_of(names: Sequence[str]) -> str:
    return HARMONIC if HARMONIC in names else names[0]


def difference(scores: Scores, baseline: Scores, level: float = LEVEL) -> Difference | None:
    """Student's 95% interval for the mean, and his test at a level. None if a run diverged."""
    if None in scores or None in baseline:
        return None
    both = zip(scores, baseline, strict=False)
    finite = [(a, b) for a, b in both if a is not None and b is not None]
    gaps = [0.0 if math.isclose(a, b, **ROUNDING) else a - b for a, b in finite]
    mean, seeds = float(statistics.mean(gaps)), len(gaps)
    deviation = statistics.stdev(gaps) if seeds > 1 else 0.0
    has_spread = deviation > 1e-9 * abs(mean)  # Of equal differences, only the signs tell.

    def margin(count: int, *probabilities: float) -> float:
        return float(stdtrit(count - 1, probabilities).sum() * deviation / math.sqrt(count))

    def would_tell(count: int) -> bool:
        if has_spread:
            return margin(count, 1 - level / 2, POWER) < abs(mean)
        return mean != 0 and 0.5 ** (count - 1) < level

    if has_spread:
        p_value = 2 * float(stdtr(seeds - 1, -abs(mean) / deviation * math.sqrt(seeds)))
    else:
        p_value = 0.5 ** (seeds - 1) if mean else 1.0
    half = margin(seeds, 1 - LEVEL / 2)
    interval = [mean - half, mean + half] if has_spread or seeds >= SEEDS_FOR_SIGNS else None
    needed = bisect_left(range(MOST_SEEDS + 1), True, lo=seeds + 1, key=would_tell)
    return {
        "mean": mean,
        "interval": interval,
        "p_value": p_value,
        "significant": p_value < level,
        "seeds": seeds,
        "seeds_needed": needed if needed <= MOST_SEEDS and p_value >= level else None,
    }


def paired(scores: Mapping[str, Scores], higher_is_better: bool) -> Paired:
    """Each basis against the baseline, by Holm's method: LEVEL holds for all of them together."""
    baseline = baseline_of(list(scores))
    gaps = {name: difference(scores[name], scores[baseline]) for name in scores if name != baseline}
    p_values = {name: gap["p_value"] for name, gap in gaps.items() if gap}
    undecided = len(p_values)
    for name in sorted(p_values, key=p_values.__getitem__):
        gaps[name] = difference(scores[name], scores[baseline], LEVEL / undecided)
        undecided -= p_values[name] < LEVEL / undecided
    verdict = _verdict(baseline, scores[baseline], gaps, 1 if higher_is_better else -1)
    return {"differences": gaps, "verdict": verdict}


def sign(gap: Difference) -> int:
    """1 or -1 if the seeds tell that it is on that side of zero, and otherwise 0."""
    return (1 if gap["mean"] > 0 else -1) if gap["significant"] else 0


def mean_and_spread(scores: Scores, form: str = ".1f") -> str:
    finite = [score for score in scores if score is not None]
    if len(finite) < len(scores):
        return f"diverged in {len(scores) - len(finite)} of {len(scores)}" if finite else "diverged"
    spread = f" ± {statistics.stdev(finite):{form}}" if len(finite) > 1 else ""
    return f"{statistics.mean(finite):{form}}{spread}"


def heading(names: Sequence[str]) -> str:
    return f"less {baseline_of(names)} ({1 - LEVEL:.0%} interval)"


def as_cell(gap: Difference | None, form: str = ".1f") -> str:
    if gap is None:
        return ""
    if gap["interval"] is None:
        return f"{gap['mean']:+{form}}"
    low, high = gap["interval"]
    return f"{gap['mean']:+{form}} ({low:+{form}} to {high:+{form}})"


def _verdict(baseline: str, scores: Scores, gaps: dict[str, Difference | None], better: int) -> str:
    """One sentence. `better` is the sign of a difference that is for the better."""
    if not gaps:
        return f"Only {baseline} was trained, so there is nothing to compare it with."
    if None in scores:
        return f"Nothing can be compared, since {baseline} diverged; try a lower learning rate."
    if len(scores) == 1:
        return "One seed cannot tell the bases apart; about 5 would show how many are needed."
    known = {name: gap for name, gap in gaps.items() if gap is not None}
    clauses = []
    for side, word in (better, "better"), (-better, "worse"):
        if names := [name for name, gap in known.items() if sign(gap) == side]:
            clauses.append(f"{listed(names)} {'are' if len(names) > 1 else 'is'} {word}")
    if level := [f"{name} ({_remedy(gap)})" for name, gap in known.items() if not sign(gap)]:
        clauses.append(f"{listed(level)} cannot be told apart from it")
    if diverged := [name for name in gaps if name not in known]:
        clauses.append(f"{listed(diverged)} diverged")
    return f"Against {baseline}, {'; '.join(clauses)}."


def _remedy(gap: Difference) -> str:
    if gap["seeds_needed"] is not None:
        return f"about {gap['seeds_needed']} seeds would tell"
    return f"even {MOST_SEEDS:,} seeds may not tell" if gap["mean"] else "the means are equal"
