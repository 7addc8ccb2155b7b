"""Trying the Fourier convolution where "auto" seldom does, and checking it against dense."""

import torch
from torch import Tensor

from ..._conv.fastest import TOLERANCES, largest_gap
from ..._hosts.forward import which_algorithm
from ..._hosts.geometric import geometric
from ..._hosts.protocols import HostLayer
from ..._tools.copying import copy_model
from ..timing import announce
from .columns import Column
from .results import Agreement
from .variant import Variant

DEVICES = {"cuda"}


def add_fourier(columns: dict[str, Column], notes: list[str]) -> None:
    """Give each column a variant in which every layer that can run "fourier" does."""
    variants = {name: _variant(name, column, notes) for name, column in columns.items()}
    if any(column.agreements for column in columns.values()):
        for name, column in columns.items():
            column.variants["fourier"] = variants[name]
    else:
        notes.append("No layer can run algorithm='fourier', so it is not timed.")


def _variant(basis: str, column: Column, notes: list[str]) -> Variant:
    announce(f"Checking algorithm='fourier' in {basis}")
    dense = column.variants["dense"]
    variant = Variant(copy_model(dense.model), dense.x, "dense")
    for name, like in column.inputs.items():
        layer, x = variant.layers[name], torch.randn_like(like, device=dense.x.device)
        try:
            layer.algorithm = "fourier"
            which_algorithm(layer, x)
        except ValueError:  # The table of what "auto" ran gives the reason.
            layer.algorithm = "dense"
            continue
        where = f"In {basis}, the layer {name}"
        try:
            column.agreements[name] = agreement(layer, dense.layers[name], x)
            if not column.agreements[name]["agrees"]:
                notes.append(f"{where} gives WRONG results with 'fourier' here; use 'dense'.")
        except Exception as error:  # The other figures are still worth having.
            layer.algorithm = "dense"
            notes.append(f"{where} fails with 'fourier', so it runs dense: {error}")
    return variant


def fastest_choices(layer: HostLayer, x: Tensor) -> dict[str, str]:
    """The algorithm that wins a trial, in training and in inference."""
    layer, choices = copy_model(layer), {}
    layer.algorithm = "fastest"
    for mode, is_training in ("training", True), ("inference", False):
        layer.train(is_training)
        with torch.set_grad_enabled(is_training):
            choices[mode] = which_algorithm(layer, x.detach().requires_grad_(is_training)).algorithm
    return choices


def agreement(fourier: HostLayer, dense: HostLayer, x: Tensor) -> Agreement:
    """Of the output and every gradient, each relative to its largest entry."""
    expected = _output_and_gradients(dense, x)
    actual = _output_and_gradients(fourier, x, upstream=expected[0])
    gap = largest_gap(actual, expected)
    return {"gap": gap, "agrees": gap <= TOLERANCES[expected[0].dtype]}


@torch.enable_grad()
def _output_and_gradients(
    layer: HostLayer, x: Tensor, upstream: Tensor | None = None
) -> tuple[Tensor, ...]:
    x = x.detach().requires_grad_()
    y = layer(geometric(x, layer.in_type)).tensor
    sources = [x, *(p for p in layer.parameters() if p.requires_grad)]
    upstream = y.detach() if upstream is None else upstream
    return y.detach(), *torch.autograd.grad(y, sources, upstream)
