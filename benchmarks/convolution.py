"""Whole layers against torch.nn.Conv2d, and the backbone against stock escnn.

python benchmarks/convolution.py [layers] [backbone] [auto]
"""

import itertools
from functools import cache

import torch
from shared import FORMATS, GROUPS, backbone_in, medians, run_sections, trainer

import filtra_escnn
from filtra_escnn._lab.parts import equivariant_parts
from filtra_escnn._lab.steps import layer_step

# group, channels, kernel size, image size
LAYERS = [
    ("C8", 128, 3, 28),
    ("C8", 256, 5, 14),
    ("D8", 256, 3, 14),
    ("D4", 512, 3, 14),
    ("C8", 32, 3, 32),
]
LIMITS = {"C": 16 / 5, "D": 64 / 11}  # Dense multiplications for each of the kernel's.


def layers() -> None:
    """In training mode, so that the forward pass too prepares its weights each time."""
    print("Speed over Conv2d in its better format, batch 32 (share of the limit)")
    for (group, channels, size, side), backward in itertools.product(LAYERS, (False, True)):
        parts = equivariant_parts(group)
        fields = parts.features(channels)
        ours = parts.conv(fields, fields, size, basis="filtra")
        calls = {}
        for name, layout in FORMATS.items():
            x = torch.randn(32, channels, side, side).contiguous(memory_format=layout)
            plain = torch.nn.Conv2d(channels, channels, size, padding=size // 2)
            calls["plain", name] = layer_step(plain.to(memory_format=layout), x, backward)
            calls["ours", name] = layer_step(ours, x, backward)
        times = medians(calls, 11)
        best = min(times["plain", name] for name in FORMATS)
        ratios = {name: best / times["ours", name] for name in FORMATS}
        print(
            f"  {group} {channels} {size}×{size} on {side}×{side}, "
            f"{'forward and backward' if backward else 'forward'}: "
            + ", ".join(f"{n} {r:.2f}× ({r / LIMITS[group[0]]:.0%})" for n, r in ratios.items())
        )


def whole_backbone() -> None:
    print("A training step of the backbone over stock escnn's, batch 32, 28×28")
    x = torch.randn(32, 1, 28, 28)
    for group in GROUPS:
        parts = equivariant_parts(group)
        keys = itertools.product(("harmonic", "filtra"), ("dense", "auto"))
        times = medians({key: trainer(parts, backbone_in(parts, *key), x) for key in keys}, 3)
        for key, seconds in times.items():
            ratio = times["harmonic", "dense"] / seconds
            print(f"  {group} {key[0]}, {key[1]}: {seconds:.2f} s, {ratio:.2f}×")


@cache
def both_algorithms(group: str, basis: str, channels: int, size: int, stride: int) -> dict:
    parts = equivariant_parts(group)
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
        calls = {name: layer_step(c.train(training), x, training) for name, c in pair.items()}
        times = medians(calls, 9)
        case = f"{basis} {group} {channels} {size}×{size} stride {stride} on {batch}×{side}×{side}"
        found.append(
            (times["auto"] / times["dense"], case, "training" if training else "inference")
        )
    for ratio, case, mode in sorted(found, reverse=True)[:5]:
        print(f"  {ratio:.2f}×: {case}, {mode}")
    print(f"  of {len(found)} cases")


if __name__ == "__main__":
    run_sections({"layers": layers, "backbone": whole_backbone, "auto": auto})
