"""The layer and the Triton kernel against stock escnn on cuDNN, in the same precision.

python benchmarks/gpu.py [--device cuda] [--batch 128]
"""

import argparse
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from convolution import FORMATS, training_step
from layer import GROUPS, expand

import filtra_escnn
from filtra_escnn._hosts import preferred_host
from filtra_escnn._hosts.host import convolutions
from filtra_escnn._lab.models import backbone
from filtra_escnn._lab.parts import EquivariantParts
from filtra_escnn._lab.records import environment
from filtra_escnn._lab.timing import interleaved

# channels, kernel size, image size
LAYERS = {"cuda": [(256, 3, 28), (512, 3, 14)], "cpu": [(32, 3, 6)]}
# The autocast dtype of each precision. torch's default for float32 on cuDNN is TF32.
PRECISIONS = {"cuda": {"TF32": None, "bfloat16": torch.bfloat16}, "cpu": {"float32": None}}
BATCH = {"cuda": 128, "cpu": 2}
WIDTH = {"cuda": 1.0, "cpu": 0.125}
ALGORITHM = {"cuda": "fourier", "cpu": "auto"}  # A bare checkout has no CPU kernel.
ROUNDS = {"cuda": 7, "cpu": 1}
FOURIER_TARGETS = {"C8": 1.3, "D8": 1.8}


class QuickParts(EquivariantParts):
    """Draws weights directly: escnn's initialiser takes longer than the measurements."""

    def conv(self, source: Any, target: Any, size: int, **options: Any) -> Any:
        layer = super().conv(source, target, size, initialize=False, **options)
        torch.nn.init.normal_(layer.weights, std=(source.size * size**2) ** -0.5)
        return layer


def compare(label: str, target: float, stock: list, ours: list, device: torch.device) -> None:
    """Each side is a list of calls, of which its fastest counts."""
    times = interleaved(dict(enumerate(stock + ours)), device, ROUNDS[device.type])
    medians = [timing["median"] for timing in times.values()]
    theirs, mine = min(medians[: len(stock)]), min(medians[len(stock) :])
    print(
        f"  {label}: {theirs / mine:.2f}× (H100 target {target:g}×), "
        f"escnn {1e3 * theirs:.2f} ms, ours {1e3 * mine:.2f} ms",
        flush=True,
    )


def backbones(group: str, device: torch.device, batch: int) -> None:
    parts, models = QuickParts(group), []
    for basis in "harmonic", "filtra":
        with filtra_escnn.use_basis(basis, algorithm="dense"):
            models.append(backbone(parts, parts.image(1), WIDTH[device.type])[0].to(device))
    stock, ours = (partial(expand, [c for _, c, _ in convolutions(m)]) for m in models)
    compare(f"{group} filter expansion, forward and backward", 2, [stock], [ours], device)

    x = torch.randn(batch, 1, 28, 28, device=device)
    stock, ours = (
        partial(training_step, m, torch.optim.Adam(m.parameters(), lr=1e-5), x) for m in models
    )
    compare(f"{group} training step, algorithm='dense'", 1, [stock], [ours], device)


def step(layer: Any, x: torch.Tensor, autocast: Any, backward: bool) -> Callable[[], None]:
    """In training mode, so that both sides prepare their weights each time."""
    x = x.detach().requires_grad_(backward)

    @torch.set_grad_enabled(backward)
    def call() -> None:
        with torch.autocast(x.device.type, autocast, enabled=autocast is not None):
            y = layer(layer.in_type(x)).tensor
        if backward:
            torch.autograd.grad(y, [x, *layer.parameters()], y.detach())

    return call


def fourier_layers(group: str, device: torch.device, batch: int) -> None:
    parts = QuickParts(group)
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
            stock, ours = ([step(c, i, autocast, backward) for i in inputs] for c in pair)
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
