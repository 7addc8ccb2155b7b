"""Trying the Fourier convolution where "auto" seldom does, and checking it against dense."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..._hosts.forward import which_algorithm
from ..._hosts.geometric import geometric
from ..._tools.copying import copy_model
from .columns import Column
from .results import Agreement
from .subject import Subject

if TYPE_CHECKING:
    from escnn.nn import R2Conv

DEVICES = {"cuda"}
# Room for the rounding of both sides. On a GPU, float32 is multiplied as TF32 by default.
TOLERANCES = {torch.float32: 6e-3, torch.float16: 6e-3, torch.bfloat16: 4e-2}


def add_fourier(columns: dict[str, Column], notes: list[str]) -> None:
    """Give each column a subject in which every layer that can run "fourier" does."""
    subjects = {name: _subject(name, column, notes) for name, column in columns.items()}
    if any(column.agreements for column in columns.values()):
        for name, column in columns.items():
            column.subjects["fourier"] = subjects[name]
    else:
        notes.append("No layer can run algorithm='fourier', so it is not timed.")


def _subject(basis: str, column: Column, notes: list[str]) -> Subject:
    dense = column.subjects["dense"]
    subject = Subject(copy_model(dense.model), dense.x, "dense")
    for name, like in column.inputs.items():
        layer, x = subject.layers[name], torch.randn_like(like, device=dense.x.device)
        try:
            layer.algorithm = "fourier"
            which_algorithm(layer, x)
        except ValueError:  # The table of what "auto" ran gives the reason.
            layer.algorithm = "dense"
            continue
        try:
            column.agreements[name] = agreement(layer, dense.layers[name], x)
        except Exception as error:  # The other figures are still worth having.
            layer.algorithm = "dense"
            notes.append(
                f"In {basis}, the layer {name} fails with 'fourier', so it runs dense: {error}"
            )
            continue
        if not column.agreements[name]["agrees"]:
            notes.append(
                f"In {basis}, the layer {name} gives WRONG results with algorithm='fourier' on "
                "this device; use 'dense'."
            )
    return subject


def agreement(fourier: "R2Conv", dense: "R2Conv", x: Tensor) -> Agreement:
    """Of the output and every gradient, each relative to its largest entry."""
    expected = _output_and_gradients(dense, x)
    actual = _output_and_gradients(fourier, x, upstream=expected[0])
    gaps = [
        (ours - theirs).abs().max().double() / theirs.abs().max().double().clamp(min=1e-300)
        for ours, theirs in zip(actual, expected, strict=True)
    ]
    gap = float(torch.stack(gaps).max())
    return {"gap": gap, "agrees": gap <= TOLERANCES[expected[0].dtype]}


@torch.enable_grad()
def _output_and_gradients(
    layer: "R2Conv", x: Tensor, upstream: Tensor | None = None
) -> tuple[Tensor, ...]:
    x = x.detach().requires_grad_()
    y = layer(geometric(x, layer.in_type)).tensor
    sources = [x, *(p for p in layer.parameters() if p.requires_grad)]
    return y.detach(), *torch.autograd.grad(
        y, sources, y.detach() if upstream is None else upstream
    )
