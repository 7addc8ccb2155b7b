"""What a comparison comes to, in a few sentences."""

import math

from ..._math.bases import FILTRA_BASES
from ..._tools.equivariance.baseline import ROUNDING
from ..contenders import HARMONIC
from ..reports import listed
from ..timing import Timing
from .results import ColumnResults, default_algorithm, worst_error

NOISE = 1.1  # Timings and errors move by this factor from one run to the next.
TIE = "about as fast"


def verdict(bases: dict[str, ColumnResults]) -> str:
    sentences = [*_on_speed(bases), _on_error(bases)]
    return " ".join([*sentences, "Only training tells which basis learns best."])


def _on_speed(bases: dict[str, ColumnResults]) -> list[str]:
    # Another interpolation computes the same products, and could win only by chance.
    rivals = [name for name in bases if name in FILTRA_BASES] or list(bases)
    steps = {name: bases[name]["training_step_seconds"][default_algorithm(name)] for name in rivals}
    fastest = min(steps, key=lambda name: steps[name]["median"])
    tied = [name for name in steps if _speed(steps[fastest], steps[name]) == TIE]
    lead = f"The fastest FILTRA basis is {fastest}"
    if len(tied) > 1:
        lead = f"Of the FILTRA bases, {listed(tied)} tie as the fastest"
    seconds = bases[fastest]["module_seconds"]["training_step"]
    kind = max(seconds, key=seconds.__getitem__)
    share = f"{seconds[kind] / sum(seconds.values()):.0%} of {fastest}'s step goes on {kind}."
    if HARMONIC not in bases:
        return [f"{lead}.", share]
    if fastest == HARMONIC:
        return [share]

    def against_stock(name: str) -> str:
        training, inference = (
            _speed(bases[name][times]["auto"], bases[HARMONIC][times]["dense"])
            for times in ("training_step_seconds", "inference_seconds")
        )
        return f"trains {training} and infers {inference}"

    return [
        f"{lead}: against {HARMONIC}, {fastest} {against_stock(fastest)}.",
        share,
        f"With algorithm='auto', and the same outputs, {HARMONIC} {against_stock(HARMONIC)}.",
    ]


def _speed(ours: Timing, theirs: Timing) -> str:
    ratio = theirs["median"] / ours["median"]
    overlap = ours["low"] <= theirs["high"] and theirs["low"] <= ours["high"]
    if overlap or 1 / NOISE < ratio < NOISE:
        return TIE
    return f"{ratio:.1f} times as fast" if ratio > 1 else f"{1 / ratio:.1f} times as slowly"


def _on_error(bases: dict[str, ColumnResults]) -> str:
    whose = "the model" if all(base["error"] for base in bases.values()) else "the worst layer"

    def where(names: list[str]) -> str:
        return "In every basis" if len(names) == len(bases) else f"In {listed(names)}"

    if broken := [name for name in bases if worst_error(bases[name], "on_grid") > ROUNDING]:
        advice = "and equivariance_error can say why"
        return f"{where(broken)} {whose} has an error on the grid, {advice}."
    sums = {n: worst_error(b, "on_grid") + worst_error(b, "off_grid") for n, b in bases.items()}
    if unknown := [name for name in bases if not math.isfinite(sums[name])]:
        cause = "as its output is constant or not finite"
        return f"{where(unknown)} the error of {whose} is unknown, {cause}."
    errors = {name: max(worst_error(base, "off_grid"), ROUNDING) for name, base in bases.items()}
    if max(errors.values()) == ROUNDING:
        return f"In every basis {whose} is exact up to rounding."
    least = min(errors.values())
    best = [name for name in errors if errors[name] < NOISE * least]
    if HARMONIC in best or len(best) == len(bases):
        rival = HARMONIC if HARMONIC in best else "another"
        return f"Off the grid, no basis is clearly more exact than {rival} in {whose}."
    figure = f"{least:.2g}" if least > ROUNDING else "rounding"
    against = f", against {errors[HARMONIC]:.2g}" if HARMONIC in bases else ""
    return f"Off the grid, {whose} has its least error in {listed(best)}: {figure}{against}."
