"""The layer and the Triton kernel against stock escnn on cuDNN, in the same precision.

python benchmarks/gpu.py [--device cuda] [--batch 128]
"""

import argparse
import dataclasses
import itertools
from functools import partial

import torch
from shared import FORMATS, GROUPS, backbone_in, medians, trainer

from filtra_escnn._hosts import preferred_host
from filtra_escnn._hosts.host import convolutions
from filtra_escnn._lab.parts import Kind, Parts, equivariant_parts
from filtra_escnn._lab.records import environment
from filtra_escnn._lab.steps import expand, layer_step

# channels, kernel size, image size
LAYERS = {"cuda": [(256, 3, 28), (512, 3, 14)], "cpu": [(32, 3, 6)]}
# The autocast dtype of each precision. torch's default for float32 on cuDNN is TF32.
PRECISIONS = {"cuda": {"TF32": None, "bfloat16": torch.bfloat16}, "cpu": {"float32": None}}
BATCH = {"cuda": 128, "cpu": 2}
WIDTH = {"cuda": 1.0, "cpu": 0.125}
ALGORITHM = {"cuda": "fourier", "cpu": "auto"}  # A bare checkout has no CPU kernel.
ROUNDS = {"cuda": 7, "cpu": 1}
FOURIER_TARGETS = {"C8": 1.3, "D8": 1.8}


def quick_parts(group: str) -> Parts:
    """Draws weights directly: escnn's initialiser takes longer than the measurements."""
    parts = equivariant_parts(group)

    def conv(source: Kind, target: Kind, size: int, **options: object) -> torch.nn.Module:
        layer = parts.conv(source, target, size, initialize=False, **options)
        torch.nn.init.normal_(layer.weights, std=(source.size * size**2) ** -0.5)
        return layer

    return dataclasses.replace(parts, conv=conv)


def compare(label: str, target: float, stock: list, ours: list, device: torch.device) -> None:
    """Each side is a list of calls, of which its fastest counts."""
    times = list(medians(dict(enumerate(stock + ours)), ROUNDS[device.type], device).values())
    theirs, mine = min(times[: len(stock)]), min(times[len(stock) :])
    print(
        f"  {label}: {theirs / mine:.2f}× (H100 target {target:g}×), "
        f"escnn {1e3 * theirs:.2f} ms, ours {1e3 * mine:.2f} ms",
        flush=True,
    )


def backbones(group: str, device: torch.device, batch: int) -> None:
    parts, width = quick_parts(group), WIDTH[device.type]
    models = [backbone_in(parts, b, "dense", width).to(device) for b in ("harmonic", "filtra")]
    stock, ours = (partial(expand, [c for _, c, _ in convolutions(m)]) for m in models)
    compare(f"{group} filter expansion, forward and backward", 2, [stock], [ours], device)

    x = torch.randn(batch, 1, 28, 28, device=device)
    stock, ours = (trainer(parts, model, x) for model in models)
    compare(f"{group} training step, algorithm='dense'", 1, [stock], [ours], device)


def fourier_layers(group: str, device: torch.device, batch: int) -> None:
    """In training mode, so that both sides prepare their weights each time."""
    parts = quick_parts(group)
    for channels, size, side in LAYERS[device.type]:
        fields = parts.features(channels)
        pair = [
            parts.conv(fields, fields, size, basis=basis, algorithm=algorithm).to(device)
            for basis, algorithm in (("harmonic", "dense"), ("filtra", ALGORITHM[device.type]))
        ]
        x = torch.randn(batch, channels, side, side, device=device)
        precisions = PRECISIONS[device.type].items()
        for (name, autocast), backward in itertools.product(precisions, (False, True)):
            inputs = [x.to(autocast or x.dtype, memory_format=f) for f in FORMATS.values()]
            stock, ours = ([layer_step(c, i, backward, autocast) for i in inputs] for c in pair)
            label = f"{group} {channels} channels, {size}×{size} on {side}×{side}, {name}, "
            label += "forward and backward" if backward else "forward"
            compare(label, FOURIER_TARGETS[group], stock, ours, device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=BATCH, default="cuda", help="cpu only rehearses")
    parser.add_argument("--batch", type=int, help=f"default: {BATCH['cuda']} on cuda")
    options = parser.parse_args()
    device = torch.device(options.device)
    batch = BATCH[device.type] if options.batch is None else options.batch
    if batch < 1:
        parser.error(f"--batch must be at least 1, got {batch}")
    if device.type == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and torch finds none; --device cpu rehearses")

    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = torch.backends.cudnn.allow_tf32 = True
    preferred_host()  # So that its version is listed.
    description = environment(device)
    print(description["hardware"]["gpu"] or "A rehearsal on the CPU: these figures mean nothing")
    print(description["versions"])
    print(f"Speed over stock escnn: the paper's backbone, batch {batch}, 28×28")
    for group in GROUPS:
        backbones(group, device, batch)
    algorithm = ALGORITHM[device.type]
    print(f"Layers with {algorithm=}, batch {batch}, each side in its better memory format")
    for group in GROUPS:
        fourier_layers(group, device, batch)


if __name__ == "__main__":
    main()
