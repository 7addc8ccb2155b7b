"""Comparing the scores of bases seed by seed, and saying what follows."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import TypedDict

from scipy import stats

from ..contenders import HARMONIC
from ..reports import listed

CONFIDENCE, POWER = 0.95, 0.8
MOST_SEEDS = 1000
# Equal differences have no spread. From this many on, a sign test accepts them.
SEEDS_FOR_SIGNS = 6

Scores = Sequence[float | None]  # By seed. None marks a divergence.


class Difference(TypedDict):
    """A basis's score less the baseline's."""

    mean: float
    interval: list[float] | None  # None where the seeds show no spread to judge by.
    seeds: int
    seeds_needed: int | None  # None if these seeds tell already, or if MOST_SEEDS would not.


def baseline_of(names: Sequence[str]) -> str:
    return HARMONIC if HARMONIC in names else names[0]


def difference(scores: Scores, baseline: Scores) -> Difference | None:
    """Student's interval for the mean over the seeds that both have. None if one diverged."""
    if None in scores or None in baseline:
        return None
    gaps = [
        a - b for a, b in zip(scores, baseline, strict=False) if a is not None and b is not None
    ]
    mean, seeds = float(statistics.mean(gaps)), len(gaps)
    deviation = statistics.stdev(gaps) if seeds > 1 else 0.0
    if deviation <= 1e-9 * abs(mean) and seeds < SEEDS_FOR_SIGNS:
        needed = SEEDS_FOR_SIGNS if mean else None
        return {"mean": mean, "interval": None, "seeds": seeds, "seeds_needed": needed}

    def margin(count: int, *probabilities: float) -> float:
        return float(stats.t.ppf(probabilities, count - 1).sum() * deviation / math.sqrt(count))

    upper = (1 + CONFIDENCE) / 2
    half = margin(seeds, upper)
    enough = (n for n in range(seeds + 1, MOST_SEEDS + 1) if margin(n, upper, POWER) < abs(mean))
    needed = None if half < abs(mean) else next(enough, None)
    interval = [mean - half, mean + half]
    return {"mean": mean, "interval": interval, "seeds": seeds, "seeds_needed": needed}


def differences(scores: Mapping[str, Scores]) -> dict[str, Difference | None]:
    baseline = baseline_of(list(scores))
    return {name: difference(scores[name], scores[baseline]) for name in scores if name != baseline}


def sign(gap: Difference) -> int:
    """1 or -1 if the whole interval is on that side of zero, and otherwise 0."""
    low, high = gap["interval"] or (0, 0)
    return (low > 0) - (high < 0)


def mean_and_spread(scores: Scores, form: str = ".1f") -> str:
    finite = [score for score in scores if score is not None]
    if len(finite) < len(scores):
        return f"diverged in {len(scores) - len(finite)} of {len(scores)}" if finite else "diverged"
    spread = f" ± {statistics.stdev(finite):{form}}" if len(finite) > 1 else ""
    return f"{statistics.mean(finite):{form}}{spread}"


def heading(names: Sequence[str]) -> str:
    return f"less {baseline_of(names)} ({CONFIDENCE:.0%} interval)"


def as_cell(gap: Difference | None, form: str = ".1f") -> str:
    if gap is None:
        return ""
    if gap["interval"] is None:
        return f"{gap['mean']:+{form}}"
    low, high = gap["interval"]
    return f"{gap['mean']:+{form}} ({low:+{form}} to {high:+{form}})"


def verdict(scores: Mapping[str, Scores], higher_is_better: bool) -> str:
    """One sentence."""
    baseline, gaps = baseline_of(list(scores)), differences(scores)
    if not gaps:
        return f"Only {baseline} was trained, so there is nothing to compare it with."
    if None in scores[baseline]:
        return f"Nothing can be compared, since {baseline} diverged; try a lower learning rate."
    if len(scores[baseline]) == 1:
        return "One seed cannot tell the bases apart; about 5 would show how many are needed."
    known = {name: gap for name, gap in gaps.items() if gap is not None}
    better = 1 if higher_is_better else -1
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
