"""The modules of filtra_escnn.nn against their twins in torch, on regular C8 fields.

python benchmarks/modules.py
"""

from functools import partial

import torch
import torch.nn.functional as F
from escnn import gspaces
from shared import FORMATS, medians, run_sections

import filtra_escnn.nn as fnn

SHAPES = (8, 64, 64, 64), (16, 256, 16, 16), (1, 64, 16, 16)
MOST_TOKENS = 1024  # Attention gets a smaller image where it would have more.
ROUNDS = 9


class OverChannels(torch.nn.Sequential):
    """A module for the last axis, on an image whose memory format it keeps."""

    def forward(self, x):
        y = super().forward(x.movedim(1, -1)).movedim(-1, 1)
        return y.contiguous() if x.is_contiguous() else y


class Film(torch.nn.Module):
    def forward(self, x, scale, shift):
        return x * scale[:, :, None, None] + shift[:, :, None, None]


class Attention(torch.nn.Module):
    def __init__(self, channels: int, heads: int):
        super().__init__()
        self.heads = heads
        self.qkv, self.out = (torch.nn.Linear(channels, n * channels) for n in (3, 1))

    def forward(self, x):
        parts = self.qkv(x).flatten(1, 2).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return self.out(F.scaled_dot_product_attention(*parts).transpose(1, 2).reshape(x.shape))


# name → ours from a field type, and its twin from a number of channels
PAIRS = {
    "GroupNorm": (partial(fnn.GroupNorm, groups=8), partial(torch.nn.GroupNorm, 8)),
    "InstanceNorm": (fnn.InstanceNorm, lambda c: torch.nn.GroupNorm(c // 8, c)),
    "LayerNorm": (fnn.LayerNorm, lambda c: OverChannels(torch.nn.LayerNorm(c))),
    "RMSNorm": (fnn.RMSNorm, lambda c: OverChannels(torch.nn.RMSNorm(c))),
    "Pointwise": (partial(fnn.Pointwise, function=torch.nn.SiLU()), lambda c: torch.nn.SiLU()),
    "Modulation": (fnn.Modulation, lambda c: Film()),
    "SelfAttention": (partial(fnn.SelfAttention, heads=2), lambda c: OverChannels(Attention(c, 2))),
}


def call(module, wrap, inputs, training):
    with torch.set_grad_enabled(training):
        y = module(wrap(inputs[0]), *inputs[1:])
    if training:
        y = getattr(y, "tensor", y)
        torch.autograd.grad(y, [*inputs, *module.parameters()], y.detach())


def cost(name: str, shape: tuple[int, ...], layout: torch.memory_format) -> str:
    batch, channels, *sides = shape
    if name == "SelfAttention":
        sides = [min(side, int(MOST_TOKENS**0.5)) for side in sides]
    space = gspaces.rot2dOnR2(8)
    fields = space.type(*[space.regular_repr] * (channels // 8))
    x = torch.randn(batch, channels, *sides).contiguous(memory_format=layout).requires_grad_()

    def inputs(width):
        extra = 2 * (name == "Modulation")
        return x, *(torch.randn(batch, width, requires_grad=True) for _ in range(extra))

    ours, twin = PAIRS[name]
    contenders = (
        (ours(fields), fields, inputs(len(fields))),
        (twin(channels), lambda x: x, inputs(channels)),
    )
    costs = []
    for training in True, False:
        calls = [partial(call, m.train(training), *rest, training) for m, *rest in contenders]
        above, below = medians(dict(enumerate(calls)), ROUNDS).values()
        costs.append(f"{above / below:.2f}")
    return " / ".join(costs)


def twins() -> None:
    print("Our time over the twin's: training / inference")
    print(" " * 32 + "".join(f"{'×'.join(map(str, shape)):>16}" for shape in SHAPES))
    for name in PAIRS:
        for label, layout in FORMATS.items():
            cells = (f"{cost(name, shape, layout):>16}" for shape in SHAPES)
            print(f"  {f'{name}, {label}':30}" + "".join(cells), flush=True)


if __name__ == "__main__":
    run_sections({"twins": twins})
