"""What training will do to a model: the statistics of its norms, and what it will break."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy

from .actions import Action
from .baseline import Baseline
from .inputs import Inputs
from .subject import Subject

Values = dict[str, Tensor]  # By the name of a parameter or a buffer.
NUDGE = 0.2  # How far a parameter is moved, relative to its size.


def settle_norms(subject: Subject, inputs: Inputs) -> None:
    """Give the norms that have seen no data the statistics of the test images.

    They see every pose of the grid, so even a norm with a mean for each channel stays symmetric.
    """
    norms = [part for part in subject.names if _is_fresh_norm(part)]
    for count, g in enumerate(inputs.group.on_grid(bool(inputs.size)) if norms else (), start=1):
        for part in norms:
            vars(part)["momentum"] = 1 / count
        _pass_in_training(
            subject, replace(inputs.few(2 if len(inputs.size) == 3 else 8), matrix=g), norms
        )


def _is_fresh_norm(part: Module) -> bool:
    variances = [x for name, x in part.named_buffers(recurse=False) if "running_var" in name]
    return bool(variances) and all(not is_lazy(x) and (x == 1).all() for x in variances)


def _pass_in_training(subject: Subject, inputs: Inputs, parts: Iterable[Module]) -> None:
    modes = {part: part.training for part in parts}
    for part in modes:
        part.training = True
    with suppress(Exception):  # It may want labels. A pass in eval mode raises any other fault.
        subject(inputs)
    for part, mode in modes.items():
        part.training = mode


@torch.no_grad()
def fragile_tensors(
    subject: Subject,
    inputs: Inputs,
    actions: dict[str, Action],
    symmetries: list[np.ndarray],
    tolerance: float,
) -> list[str]:
    """The parameters and buffers that break a symmetry of the grid when training moves them."""
    model, inputs = subject.model, inputs.few(4)
    if not isinstance(model, Module):
        return []
    moves = _moves(subject, model, inputs)
    tensors = dict(model.named_parameters()) | dict(model.named_buffers())

    def put(values: Values) -> None:
        for name, value in values.items():
            tensors[name].copy_(value)
        model.train()  # A stock layer expands its filter on the way back to eval mode.
        model.eval()

    def culprits(moves: list[Values]) -> list[str]:
        """By halving, so that a sound model needs one trial. NaN is a trial that shows nothing."""
        trained = {name: value for move in moves for name, value in move.items()}
        present, error = {name: tensors[name].clone() for name in trained}, np.nan
        put(trained)
        with suppress(Exception):  # The values may be out of a parameter's range.
            if (baseline := Baseline(subject, inputs)).constant != list(actions):
                errors = (error for g in symmetries for error in baseline.errors(g, actions))
                error = next((error for error in errors if not error <= tolerance), 0.0)
        put(present)
        if len(moves) == 1 or error == 0:
            return list(trained) if error > 0 else []
        return culprits(moves[: len(moves) // 2]) + culprits(moves[len(moves) // 2 :])

    return culprits(moves) if moves and symmetries else []


def _moves(subject: Subject, model: Module, inputs: Inputs) -> list[Values]:
    """A parameter may go anywhere. A module's buffers go where a pass in training takes them."""
    moves: dict[str, Values] = defaultdict(dict)
    random = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        if weight.requires_grad and not is_lazy(weight):
            noise = torch.randn(weight.shape, generator=random, device="cpu").to(weight)
            moves[name][name] = weight + noise * NUDGE * (weight.abs().mean() or 1)
    before = {name: x.clone() for name, x in model.named_buffers() if not is_lazy(x)}
    owners = {name: name.rpartition(".")[0] for name in before}
    others = replace(inputs.few(), seed=inputs.seed + 1)
    _pass_in_training(subject, others, map(model.get_submodule, owners.values()))
    for name, x in model.named_buffers():
        is_kept = name in before and x.is_floating_point() and x.shape == before[name].shape
        if is_kept and not torch.equal(x, before[name]):
            moves[owners[name]][name] = x.clone()
            x.copy_(before[name])
    return list(moves.values())
