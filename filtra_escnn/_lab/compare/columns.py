"""Building the model in each basis: one column of the report each."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from ..._hosts import is_filtra
from ..._hosts.host import convolutions
from ..._math.transforms import filter_transforms
from ..._tools.copying import copy_model
from ..contenders import CONTENDERS, HARMONIC, SMOOTH, use_contender
from ..timing import seconds_per_call
from .first_call import first_calls, named_layers
from .results import Agreement
from .subject import Subject

Build = Callable[[], torch.nn.Module]
BUILDS = 3


class Column(NamedTuple):
    subjects: dict[str, Subject]  # By algorithm.
    inputs: dict[str, torch.Tensor]  # By layer, on the meta device.
    build_seconds: list[float]
    agreements: dict[str, Agreement]  # By layer, for those that are tried with "fourier".


def build_columns(build: Build, x: torch.Tensor, notes: list[str]) -> dict[str, Column]:
    # Untimed: the first model would pay for the imports and the groups of all the others.
    try:
        name, (model, _) = SMOOTH, _built(build, SMOOTH, x.device)
    except ValueError:  # Its layers may name an interpolation.
        name, (model, _) = "filtra", _built(build, "filtra", x.device)
    _called(model, name, x, notes)

    seconds: dict[str, list[float]] = {name: [] for name in _contenders(model, notes)}
    columns = {}
    for turn in range(BUILDS):
        for name in list(seconds):
            if turn == 0:
                filter_transforms.cache_clear()
            try:
                model, took = _built(build, name, x.device)
                seconds[name].append(took)
                if turn == BUILDS - 1:
                    inputs = _called(model, name, x, notes)
                    columns[name] = Column(_subjects(model, x), inputs, seconds[name], {})
            except ValueError as error:
                cause = " ".join(str(error.__cause__ or error).split())
                notes.append(f"The basis {name} cannot build this model, and is left out: {cause}")
                del seconds[name]
    if not columns:
        raise ValueError(notes[-1])

    if fixed := dict.fromkeys(layer for name in columns for layer in _others(columns[name], name)):
        notes.append(
            "These layers name their own basis or have a continuous group, so some columns do "
            f"not have them in the column's basis: {', '.join(fixed)}."
        )
    return columns


def _built(build: Build, contender: str, device: torch.device) -> tuple[torch.nn.Module, float]:
    """The model, and the seconds that it took."""
    made = []
    torch.manual_seed(0)
    try:
        with use_contender(contender, algorithm="dense"):
            seconds = seconds_per_call(lambda: made.append(build()), device)
    except Exception as error:
        raise ValueError(f"building the model fails ({type(error).__name__}: {error})") from error
    (model,) = made
    if not isinstance(model, torch.nn.Module):
        found = type(model).__name__
        raise TypeError(f"building the model returns a {found}; return a torch.nn.Module")
    return model, seconds


def _called(
    model: torch.nn.Module, contender: str, x: torch.Tensor, notes: list[str]
) -> dict[str, torch.Tensor]:
    model.to(x.device)
    built = named_layers(model)
    with use_contender(contender, algorithm="dense"):  # The first call may build more layers.
        inputs = first_calls(model, x)
    if late := [layer for layer in named_layers(model) if layer not in built]:
        notes.append(f"The build times leave out what the first call builds: {', '.join(late)}.")
    return inputs


def _contenders(model: torch.nn.Module, notes: list[str]) -> list[str]:
    if not all(host.is_continuous(layer.in_type) for _, layer, host in convolutions(model)):
        return list(CONTENDERS)
    notes.append(f"Only {HARMONIC} and {SMOOTH} cover SO(2) and O(2), so the others are left out.")
    return [HARMONIC, SMOOTH]


def _others(column: Column, contender: str) -> Iterator[str]:
    """The layers that are not in the contender's basis."""
    for name, layer in column.subjects["dense"].layers.items():
        if (layer.basis if is_filtra(layer) else HARMONIC) != CONTENDERS[contender][0]:
            yield name


def _subjects(model: torch.nn.Module, x: torch.Tensor) -> dict[str, Subject]:
    auto = Subject(copy_model(model), x, "auto")
    return {"dense": Subject(model, x, "dense"), "auto": auto}
