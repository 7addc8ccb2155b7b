"""Building the model in each basis: one column of the report each."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch

from ..._hosts import is_filtra
from ..._math.transforms import filter_transforms
from ..._tools.copying import copy_model
from ..contenders import CONTENDERS, HARMONIC, use_contender
from ..timing import seconds_per_call
from .first_call import first_calls, named_layers
from .subject import Subject

BUILDS = 3
UNTIMED = "filtra-bilinear"


class Column(NamedTuple):
    subjects: dict[str, Subject]  # By algorithm.
    inputs: dict[str, torch.Tensor]  # By layer, on the meta device.
    build_seconds: list[float]


def build_columns(
    build: Callable[[], torch.nn.Module], x: torch.Tensor, notes: list[str]
) -> dict[str, Column]:
    models: dict[str, torch.nn.Module] = {}

    def build_in(name: str) -> None:
        torch.manual_seed(0)
        try:
            with use_contender(name, algorithm="auto"):
                model = models[name] = build()
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise ValueError(f"building the model in {name} fails ({cause})") from error
        if not isinstance(model, torch.nn.Module):
            found = type(model).__name__
            raise TypeError(f"building the model returns a {found}; return a torch.nn.Module")

    def call_in(name: str) -> dict[str, torch.Tensor]:
        models[name].to(x.device)
        built = named_layers(models[name])
        with use_contender(name, algorithm="auto"):  # The first call may build more layers.
            inputs = first_calls(models[name], x)
        if late := [layer for layer in named_layers(models[name]) if layer not in built]:
            notes.append(
                f"The build times leave out what the first call builds: {', '.join(late)}."
            )
        return inputs

    # Untimed: the first model would pay for the imports and the groups of all the others.
    build_in(UNTIMED)
    call_in(UNTIMED)

    seconds: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    inputs = {}
    for turn in range(BUILDS):
        for name in list(seconds):
            if turn == 0:
                filter_transforms.cache_clear()
            try:
                seconds[name].append(seconds_per_call(partial(build_in, name), x.device))
                if turn == BUILDS - 1:
                    inputs[name] = call_in(name)
            except ValueError as error:
                if name != HARMONIC:
                    raise
                cause = " ".join(str(error.__cause__ or error).split())
                notes.append(f"The host cannot build this model in its harmonic basis: {cause}")
                del seconds[name]

    if fixed := dict.fromkeys(layer for name in seconds for layer in _others(models[name], name)):
        notes.append(
            "These layers name their own basis or have a continuous group, so some columns do "
            f"not have them in the column's basis: {', '.join(fixed)}."
        )
    return {
        name: Column(_subjects(models[name], x), inputs[name], seconds[name]) for name in seconds
    }


def _others(model: torch.nn.Module, contender: str) -> Iterator[str]:
    """The layers that are not in the contender's basis."""
    for name, layer in named_layers(model).items():
        if (layer.basis if is_filtra(layer) else HARMONIC) != CONTENDERS[contender][0]:
            yield name


def _subjects(model: torch.nn.Module, x: torch.Tensor) -> dict[str, Subject]:
    return {"auto": Subject(copy_model(model), x, "auto"), "dense": Subject(model, x, "dense")}
