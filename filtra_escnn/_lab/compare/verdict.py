"""What a comparison comes to, in a few sentences."""

from ..._math.bases import FILTRA_BASES
from ..._tools.equivariance.measure import ROUNDING
from ..contenders import HARMONIC
from ..timing import Timing
from .results import BasisResults, default_algorithm, worst_error

NOISE = 1.1  # Timings and errors move by this factor from one run to the next.


def verdict(bases: dict[str, BasisResults]) -> str:
    sentences = [*_on_speed(bases), _on_error(bases)]
    return " ".join([*sentences, "Only training tells which basis learns best."])


def _on_speed(bases: dict[str, BasisResults]) -> list[str]:
    def step(name: str) -> float:
        return bases[name]["training_step_seconds"][default_algorithm(name)]["median"]

    # Another interpolation computes the same products, and could win only by chance.
    fastest = min([name for name in bases if name in FILTRA_BASES] or bases, key=step)
    seconds = bases[fastest]["module_seconds"]["training_step"]
    kind = max(seconds, key=seconds.__getitem__)
    share = f"{seconds[kind] / sum(seconds.values()):.0%} of its step goes on {kind}."
    if HARMONIC not in bases or fastest == HARMONIC:
        return [f"{fastest} trains fastest, and {share}"]

    def against_stock(name: str) -> str:
        training, inference = (
            _speed(bases[name][times]["auto"], bases[HARMONIC][times]["dense"])
            for times in ("training_step_seconds", "inference_seconds")
        )
        return f"trains {training} and infers {inference}"

    return [
        f"The fastest FILTRA basis is {fastest}: against {HARMONIC}, it {against_stock(fastest)}.",
        share,
        f"With algorithm='auto', and the same outputs, {HARMONIC} {against_stock(HARMONIC)}.",
    ]


def _speed(ours: Timing, theirs: Timing) -> str:
    ratio = theirs["median"] / ours["median"]
    overlap = ours["low"] <= theirs["high"] and theirs["low"] <= ours["high"]
    if overlap or 1 / NOISE < ratio < NOISE:
        return "about as fast"
    return f"{ratio:.1f} times as fast" if ratio > 1 else f"{1 / ratio:.1f} times as slowly"


def _on_error(bases: dict[str, BasisResults]) -> str:
    whose = "the model" if all(base["error"] for base in bases.values()) else "the worst layer"
    on_grid = min(worst_error(base, "on_grid") for base in bases.values())
    if not on_grid <= ROUNDING:
        return (
            f"In every basis {whose} has an error of {on_grid:.2g} or more on the grid, and "
            "equivariance_error can say why."
        )
    errors = {name: worst_error(base, "off_grid") for name, base in bases.items()}
    if max(errors.values()) <= ROUNDING:
        return f"In every basis {whose} is exact up to rounding."
    best = min(errors, key=errors.__getitem__)
    if HARMONIC not in bases:
        return f"Off the grid, {whose} has its least error in {best}: {errors[best]:.2g}."
    if errors[HARMONIC] < NOISE * errors[best]:
        return f"Off the grid, no basis is clearly more exact than {HARMONIC} in {whose}."
    return (
        f"Off the grid, {whose} has its least error in {best}: {errors[best]:.2g}, "
        f"against {errors[HARMONIC]:.2g}."
    )
