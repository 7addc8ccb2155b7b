"""The fast export at batch 1 on one thread, beside ncnn: python benchmarks/peer.py

ncnn runs the same filters by Winograd's algorithm. It is the fastest dense engine that was tried.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ncnn
import numpy as np
import torch
from escnn import nn
from layers import Case
from shared import medians, run_sections

from filtra_escnn import export

SHAPES = ("C8", 64, 56), ("C8", 128, 56), ("C8", 256, 28), ("C8", 512, 14), ("D8", 256, 28)


def in_ncnn(convolutions: list[torch.nn.Conv2d], x: torch.Tensor) -> Callable[[], np.ndarray]:
    """Each convolution with a ReLU, in float32."""
    lines, weights = (
        ["7767517", f"{len(convolutions) + 1} {len(convolutions) + 1}", "Input x 0 1 b0"],
        b"",
    )
    for i, conv in enumerate(convolutions):
        options = f"0={conv.out_channels} 1=3 4=1 5=1 6={conv.weight.numel()} 9=1"
        lines.append(f"Convolution c{i} 1 1 b{i} b{i + 1} {options}")
        weights += bytes(4) + conv.weight.numpy().tobytes() + conv.bias.numpy().tobytes()
    net = ncnn.Net()
    net.opt.num_threads = 1
    for option in "fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage":
        setattr(net.opt, f"use_{option}", False)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "param").write_text("\n".join(lines) + "\n")
        Path(folder, "bin").write_bytes(weights)
        net.load_param(f"{folder}/param")
        net.load_model(f"{folder}/bin")

    def run() -> np.ndarray:
        with net.create_extractor() as extractor:
            extractor.input("b0", ncnn.Mat(x[0].numpy()))
            return np.array(extractor.extract(f"b{len(convolutions)}")[1])

    return run


@torch.no_grad()
def ncnn_inference() -> None:
    print("Speed over ncnn of four 3×3 layers with ReLU, batch 1, one thread")
    torch.set_num_threads(1)
    for group, channels, side in SHAPES:
        ratios = []
        for basis in "filtra-smooth", "filtra-full":
            case = Case(group, channels, 3, side, basis, batch=1)
            layers = [case.layer() for _ in range(4)]
            steps = (step for layer in layers for step in (layer, nn.ReLU(layer.out_type, True)))
            model, x = nn.SequentialModule(*steps).eval(), case.input(layers[0])
            ours = partial(export(model, x, algorithm="auto"), x)
            theirs = in_ncnn([layer.export().requires_grad_(False) for layer in layers], x)
            np.testing.assert_allclose(ours()[0], theirs(), atol=1e-3)
            times = medians({"ours": ours, "ncnn": theirs}, 21)
            ratios.append(f"{basis} {times['ncnn'] / times['ours']:.2f}×")
        print(f"  {group}, {channels}, {side}²: {', '.join(ratios)}")


if __name__ == "__main__":
    run_sections({"ncnn": ncnn_inference})
