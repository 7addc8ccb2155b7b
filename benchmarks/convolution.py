"""Whole layers against torch's, and the backbone against stock escnn.

python benchmarks/convolution.py [layers] [volumes] [few_pixels] [autocast] [backbone]
"""

import itertools
import warnings
from functools import partial

import torch
from layers import Case
from shared import FORMATS, GROUPS, backbone_in, medians, run_sections, trainer
from torch.utils.flop_counter import FlopCounterMode

from filtra_escnn._lab.parts import equivariant_parts
from filtra_escnn._lab.steps import layer_step

SMOOTH = "filtra-smooth"
LAYERS = [
    Case("D4", 16, 3, 56, SMOOTH),
    Case("C4", 64, 3, 28, SMOOTH),
    Case("C8", 32, 3, 32, SMOOTH),
    Case("C8", 64, 1, 28, SMOOTH),
    Case("C8", 64, 3, 28, SMOOTH),
    Case("C8", 64, 3, 28, SMOOTH, stride=2),
    Case("C8", 128, 3, 28, SMOOTH),
    *(Case(basis=basis) for basis in (SMOOTH, "harmonic", "filtra")),
    *(Case(size=5, basis=basis) for basis in (SMOOTH, "harmonic")),
    Case("D8", basis=SMOOTH),
]
VOLUMES = [
    Case(group, channels, 3, side, SMOOTH, 4, fields, dimensions=3)
    for group, channels, side, fields in [
        ("C8", 64, 24, "regular"),
        ("octahedral", 96, 16, "regular"),
        ("icosahedral", 180, 12, "regular"),
        ("SO(3)", 144, 12, "irreps"),
    ]
]


def over_torch(
    case: Case,
    ours: torch.nn.Module,
    backward: bool,
    rounds: int,
    autocast: torch.dtype | None = None,
) -> list[float]:
    """Our speed in each memory format, over torch's in its better one."""
    calls = {}
    for name in FORMATS:
        layout = case.format(name)
        x = case.input(ours).contiguous(memory_format=layout)
        calls["plain", name] = layer_step(
            ours.export().to(memory_format=layout), x, backward, autocast
        )
        calls["ours", name] = layer_step(ours, x, backward, autocast)
    times = medians(calls, rounds)
    best = min(times["plain", name] for name in FORMATS)
    return [best / times["ours", name] for name in FORMATS]


def limit(case: Case, ours: torch.nn.Module) -> float:
    """torch's multiplications for each of ours."""
    counts = []
    for layer in ours.export(), ours:
        with FlopCounterMode(display=False) as counter:
            layer_step(layer, case.input(ours), backward=False)()
        by_operator = counter.get_flop_counts()["Global"].items()
        counts.append(sum(count for operator, count in by_operator if "conv" in str(operator)))
    return counts[0] / counts[1]


def layers(cases: list[Case]) -> None:
    """In training mode, so that the forward pass too prepares its weights each time."""
    print("Speed over torch's layer, on NCHW (share of the limit) / channels-last: forward; both")
    for case in cases:
        ours = case.layer()
        most, rounds = limit(case, ours), 3 if case.size > 5 or case.dimensions > 2 else 7
        ratios = (over_torch(case, ours, backward, rounds) for backward in (False, True))
        cells = [f"{nchw:.2f}× ({nchw / most:.0%}) / {last:.2f}×" for nchw, last in ratios]
        print(f"  {case}: {'; '.join(cells)}", flush=True)


def few_pixels() -> None:
    print("Speed over Conv2d in inference at batch 1, on 1², 2², 4² and 7² pixels")
    for group, basis, channels in itertools.product(
        ("C8", "D4"), ("filtra-full",), (256, 512, 1024)
    ):
        cases = [Case(group, channels, 3, side, basis, batch=1) for side in (1, 2, 4, 7)]
        ours = cases[0].layer().eval()
        ratios = [f"{over_torch(case, ours, False, 9)[0]:.2f}×" for case in cases]
        print(f"  {basis} {group}, {channels}: {', '.join(ratios)}")


def autocast() -> None:
    case = Case(batch=4)
    ratio = over_torch(case, case.layer(), True, 3, torch.bfloat16)[0]
    print(f"Under bfloat16 autocast, forward and backward, {case}: {ratio:.2f}× Conv2d")


def whole_backbone() -> None:
    print("A training step of the backbone over stock escnn's, batch 32, 28×28")
    x = torch.randn(32, 1, 28, 28)
    for group in GROUPS:
        parts = equivariant_parts(group)
        keys = [
            *itertools.product(("harmonic", "filtra-smooth"), ("dense", "auto")),
            ("filtra", "auto"),
        ]
        times = medians({key: trainer(parts, backbone_in(parts, *key), x) for key in keys}, 3)
        for key, seconds in times.items():
            ratio = times["harmonic", "dense"] / seconds
            print(f"  {group} {key[0]}, {key[1]}: {seconds:.2f} s, {ratio:.2f}×")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", message=".* is off centre")
    run_sections(
        {
            "layers": partial(layers, LAYERS),
            "volumes": partial(layers, VOLUMES),
            "few_pixels": few_pixels,
            "autocast": autocast,
            "backbone": whole_backbone,
        }
    )
