"""Building the model in each basis: one column of the report each."""

from typing import NamedTuple

import torch

from ..._math.bases import shared_filters
from ..._tools.copying import copy_model
from .. import building
from ..building import Builder, named_layers
from ..contenders import use_contender
from ..timing import seconds_per_call
from .examples import Examples
from .first_call import first_calls
from .results import Agreement
from .subject import Subject

BUILDS = 3


class Column(NamedTuple):
    subjects: dict[str, Subject]  # By algorithm.
    inputs: dict[str, torch.Tensor]  # By layer, on the meta device.
    build_seconds: list[float]
    agreements: dict[str, Agreement]  # By layer, for those that are tried with "fourier".


def build_columns(build: Builder, x: Examples, notes: list[str]) -> dict[str, Column]:
    # Untimed: the first model would pay for the imports and the groups of all the others.
    name, model = building.specimen(build, "dense")
    _called(model, name, x, notes)

    seconds: dict[str, list[float]] = {name: [] for name in building.contenders_for(model, notes)}
    columns = {}
    for turn in range(BUILDS):
        for name in list(seconds):
            if turn == 0:
                shared_filters.cache_clear()
            try:
                model, took = _built(build, name, x.device)
                seconds[name].append(took)
                if turn == BUILDS - 1:
                    inputs = _called(model, name, x, notes)
                    columns[name] = Column(_subjects(model, x), inputs, seconds[name], {})
            except ValueError as error:
                notes.append(building.left_out(name, error))
                del seconds[name]
    if not columns:
        raise ValueError(notes[-1])
    models = {name: column.subjects["dense"].model for name, column in columns.items()}
    stay = [layer for name, model in models.items() for layer in building.unswitched(model, name)]
    notes += building.note_on_unswitched(stay)
    return columns


def _built(build: Builder, contender: str, device: torch.device) -> tuple[torch.nn.Module, float]:
    """The model, and the seconds that it took."""
    made = []
    torch.manual_seed(0)
    took = seconds_per_call(lambda: made.append(building.built(build, contender, "dense")), device)
    return made[0], took


def _called(
    model: torch.nn.Module, contender: str, x: Examples, notes: list[str]
) -> dict[str, torch.Tensor]:
    model.to(x.device)
    built = named_layers(model)
    with use_contender(contender, algorithm="dense"):  # The first call may build more layers.
        inputs = first_calls(model, x)
    if late := [layer for layer in named_layers(model) if layer not in built]:
        notes.append(f"The build times leave out what the first call builds: {', '.join(late)}.")
    return inputs


def _subjects(model: torch.nn.Module, x: Examples) -> dict[str, Subject]:
    auto = Subject(copy_model(model), x, "auto")
    return {"dense": Subject(model, x, "dense"), "auto": auto}
