"""Whole layers against torch.nn.Conv2d, and the backbone against stock escnn.

python benchmarks/convolution.py [layers] [backbone] [auto]
"""

import itertools
import sys
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

import filtra_escnn
from filtra_escnn._lab.models import backbone
from filtra_escnn._lab.parts import EquivariantParts
from filtra_escnn._lab.records import environment
from filtra_escnn._lab.timing import interleaved

warnings.filterwarnings("ignore", message=".*py3nj")
CPU = torch.device("cpu")
FORMATS = {"NCHW": torch.contiguous_format, "channels_last": torch.channels_last}
# group, channels, kernel size, image size
LAYERS = [
    ("C8", 128, 3, 28),
    ("C8", 256, 5, 14),
    ("D8", 256, 3, 14),
    ("D4", 512, 3, 14),
    ("C8", 32, 3, 32),
]
LIMITS = {"C": 16 / 5, "D": 64 / 11}  # Dense multiplications for each of the kernel's.


def step(module: Any, x: torch.Tensor, backward: bool) -> Callable[[], None]:
    """In training mode, so that the forward pass too prepares its weights each time."""
    x = x.detach().requires_grad_(backward)

    @torch.set_grad_enabled(backward)
    def call() -> None:
        y = module(x) if isinstance(module, torch.nn.Conv2d) else module(module.in_type(x)).tensor
        if backward:
            torch.autograd.grad(y, [x, *module.parameters()], y.detach())

    return call


def medians(calls: dict, rounds: int) -> dict:
    return {key: timing["median"] for key, timing in interleaved(calls, CPU, rounds).items()}


def layers() -> None:
    print("Speed over Conv2d in its better format, batch 32 (share of the limit)")
    for (group, channels, size, side), backward in itertools.product(LAYERS, (False, True)):
        parts = EquivariantParts(group)
        fields = parts.features(channels)
        ours = parts.conv(fields, fields, size, basis="filtra")
        calls = {}
        for name, layout in FORMATS.items():
            x = torch.randn(32, channels, side, side).contiguous(memory_format=layout)
            plain = torch.nn.Conv2d(channels, channels, size, padding=size // 2)
            calls["plain", name] = step(plain.to(memory_format=layout), x, backward)
            calls["ours", name] = step(ours, x, backward)
        times = medians(calls, 11)
        best = min(times["plain", name] for name in FORMATS)
        ratios = {name: best / times["ours", name] for name in FORMATS}
        print(
            f"  {group} {channels} {size}×{size} on {side}×{side}, "
            f"{'forward and backward' if backward else 'forward'}: "
            + ", ".join(f"{n} {r:.2f}× ({r / LIMITS[group[0]]:.0%})" for n, r in ratios.items())
        )


def training_step(model: Any, optimiser: torch.optim.Optimizer, x: torch.Tensor) -> None:
    optimiser.zero_grad()
    model(model.in_type(x)).tensor.square().mean().backward()
    optimiser.step()


def whole_backbone() -> None:
    print("A training step of the backbone over stock escnn's, batch 32, 28×28")
    x = torch.randn(32, 1, 28, 28)
    for group in "C8", "D8":
        parts, calls = EquivariantParts(group), {}
        for key in itertools.product(("harmonic", "filtra"), ("dense", "auto")):
            with filtra_escnn.use_basis(key[0], algorithm=key[1]):
                model = backbone(parts, parts.image(1))[0]
            optimiser = torch.optim.Adam(model.parameters(), lr=1e-5)
            calls[key] = partial(training_step, model, optimiser, x)
        times = medians(calls, 3)
        for key, seconds in times.items():
            ratio = times["harmonic", "dense"] / seconds
            print(f"  {group} {key[0]}, {key[1]}: {seconds:.2f} s, {ratio:.2f}×")


@cache
def both_algorithms(group: str, basis: str, channels: int, size: int, stride: int) -> dict:
    parts = EquivariantParts(group)
    fields = parts.features(channels)
    options = {"stride": stride, "basis": basis, "initialize": basis != "harmonic"}
    return {a: parts.conv(fields, fields, size, algorithm=a, **options) for a in ("auto", "dense")}


def auto() -> None:
    print("The time of 'auto' over 'dense': the five worst cases where they differ")
    found = []
    kinds = ("C8", "filtra"), ("D8", "filtra"), ("C8", "harmonic")
    inputs = (1, 7), (1, 28), (16, 7)
    shapes = itertools.product(kinds, (32, 64, 256), (1, 3, 5), inputs, (1, 2), (False, True))
    for (group, basis), channels, size, (batch, side), stride, training in shapes:
        pair = both_algorithms(group, basis, channels, size, stride)
        x = torch.randn(batch, channels, side, side)
        with torch.set_grad_enabled(training):
            if filtra_escnn.which_algorithm(pair["auto"].train(training), x).algorithm == "dense":
                continue
        times = medians({n: step(c.train(training), x, training) for n, c in pair.items()}, 9)
        case = f"{basis} {group} {channels} {size}×{size} stride {stride} on {batch}×{side}×{side}"
        found.append(
            (times["auto"] / times["dense"], case, "training" if training else "inference")
        )
    for ratio, case, mode in sorted(found, reverse=True)[:5]:
        print(f"  {ratio:.2f}×: {case}, {mode}")
    print(f"  of {len(found)} cases")


if __name__ == "__main__":
    sections = {"layers": layers, "backbone": whole_backbone, "auto": auto}
    if unknown := set(sys.argv[1:]) - sections.keys():
        sys.exit(f"unknown sections {sorted(unknown)}; use {', '.join(sections)}")
    torch.manual_seed(0)
    print(environment(CPU))
    for name in sys.argv[1:] or sections:
        sections[name]()
