"""Building and expanding a layer between each kind of field, over the time that escnn takes.

python benchmarks/fields.py [building] [expansion]
"""

import itertools
import statistics
import time
from functools import partial

from escnn import gspaces, nn
from escnn.group import directsum
from shared import in_a_new_process, medians, run_sections

from filtra_escnn._lab.steps import expand

SPACES = {
    "C8": partial(gspaces.rot2dOnR2, 8),
    "D4": partial(gspaces.flipRot2dOnR2, 4),
    "C7": partial(gspaces.rot2dOnR2, 7),
    "SO(2)": partial(gspaces.rot2dOnR2, -1, maximum_frequency=8),
}


def kinds(group: str) -> dict[str, list]:
    space = SPACES[group]()
    irreps = space.fibergroup.irreps()
    found = {
        "scalar": [space.trivial_repr],
        "vector": [next(irrep for irrep in irreps if irrep.size == 2)],
        "sum": [directsum(irreps[:3], name="sum")],
        "irreps": irreps[:5],
    }
    if group != "SO(2)":
        found["regular"] = [space.regular_repr]
    if group in ("C8", "D4"):
        found["quotient"] = [space.quotient_repr(2 if group == "C8" else (0, 1))]
    return found


def bases(group: str) -> list[str]:
    return ["filtra-smooth"] if group == "SO(2)" else ["filtra-full", "filtra-smooth"]


def layer(group: str, pair: tuple[str, str], count: int, size: int, **options: object) -> nn.R2Conv:
    space, fields = SPACES[group](), kinds(group)
    types = [nn.FieldType(space, [f for f in fields[kind] for _ in range(count)]) for kind in pair]
    return nn.R2Conv(*types, size, **options)


def report(ratios: dict[str, float]) -> None:
    slower = sum(ratio > 1 for ratio in ratios.values())
    print(f"  median {statistics.median(ratios.values()):.2f}; slower in {slower} of {len(ratios)}")
    for case in sorted(ratios, key=ratios.__getitem__, reverse=True)[: max(slower, 3)]:
        print(f"    {ratios[case]:.2f}: {case}")


def seconds_to_build(group: str, pair: tuple[str, str], size: int) -> dict[str, float]:
    seconds = {}
    kinds(group)  # The group and its representations are the host's work in any basis.
    for basis in *bases(group), "harmonic":
        start = time.perf_counter()
        layer(group, pair, 1, size, basis=basis)
        seconds[basis] = time.perf_counter() - start
    return seconds


def building() -> None:
    print("The first build in a process, of one field of a kind on each side")
    ratios = {}
    for group in SPACES:
        for kind, size in itertools.product(kinds(group), (3, 9, 33)):
            seconds = in_a_new_process(seconds_to_build, group, (kind, kind), size)
            for basis in bases(group):
                case = f"{group} {basis}, {kind}, k={size} ({seconds[basis]:.2f} s)"
                ratios[case] = seconds[basis] / seconds["harmonic"]
    report(ratios)


def expansion() -> None:
    print("Expansion, forward and backward, of 4 and of 64 fields on each side")
    ratios = {}
    for group in SPACES:
        names = [name for name in kinds(group) if name != "irreps"]
        pairs = [*itertools.product(names, names), ("irreps", "irreps")]
        for pair, count, size in itertools.product(pairs, (4, 64), (1, 3, 7)):
            build = partial(layer, group, pair, count, size, initialize=False)
            try:
                layers = {basis: build(basis=basis) for basis in (*bases(group), "harmonic")}
            except ValueError:  # No equivariant filter joins these two at this size.
                continue
            times = medians({basis: partial(expand, [one]) for basis, one in layers.items()}, 5)
            for basis in bases(group):
                case = f"{group} {basis}, {count} {' → '.join(pair)}, k={size}"
                ratios[f"{case} ({1e3 * times[basis]:.2f} ms)"] = times[basis] / times["harmonic"]
    report(ratios)


if __name__ == "__main__":
    run_sections({"building": building, "expansion": expansion})
