"""Building the model in each basis: one column of the report each."""

import math
from typing import NamedTuple

import torch

from ..._hosts.geometric import is_geometric
from ..._hosts.host import is_layer
from ..._hosts.layers import geometry_of
from ..._hosts.protocols import HostLayer
from ..._math.bases import shared_filters
from ..._tools.calling import Examples
from ..._tools.copying import copy_model
from ..._tools.watching import Nested, leaves, watching
from .. import building
from ..building import Builder, named_layers
from ..contenders import use_contender
from ..timing import announce, seconds_per_call
from ..users_code import failure_named
from .arguments import call_of, described, require_memory
from .variant import Variant

BUILDS = 3


class Column(NamedTuple):
    variants: dict[str, Variant]  # By algorithm.
    inputs: dict[str, torch.Tensor]  # By layer, on the meta device.
    build_seconds: list[float]


def build_columns(build: Builder, x: Examples, notes: list[str]) -> dict[str, Column]:
    columns: dict[str, Column] = {}

    def built(name: str, seconds: list[float]) -> torch.nn.Module:
        made: list[torch.nn.Module] = []
        torch.manual_seed(0)
        took = seconds_per_call(lambda: made.append(building.built(build, name, "dense")), x.device)
        seconds.append(took)
        return made[0]

    def add_column(name: str) -> torch.nn.Module:
        announce(f"Building the model in {name}")
        shared_filters.cache_clear()
        model = built(name, seconds := list[float]())
        inputs = first_calls(model, name, x, notes)
        auto, dense = Variant(copy_model(model), x, "auto"), Variant(model, x, "dense")
        columns[name] = Column({"dense": dense, "auto": auto}, inputs, seconds)
        return model

    # Untimed: the first model would pay for the imports and the groups of all the others.
    announce("Trying the model")
    name, specimen = building.specimen(build, "dense")
    first_calls(specimen, name, x, notes)
    wanted = building.contenders_for(specimen, notes)
    if not building.usable(add_column, wanted, False, notes, may_share=True):
        raise ValueError(notes[-1])
    for turn in range(2, BUILDS + 1):
        announce(f"Timing the builds: round {turn} of {BUILDS}")
        for name, column in columns.items():
            built(name, column.build_seconds)
    return columns


@torch.no_grad()
def first_calls(
    model: torch.nn.Module, contender: str, x: Examples, notes: list[str]
) -> dict[str, torch.Tensor]:
    """Call the model in each mode, which may build layers. It returns each layer's input."""
    inputs: dict[HostLayer, torch.Tensor] = {}

    def record(module: torch.nn.Module, arguments: Nested) -> None:
        if is_layer(module) and module not in inputs:
            for given in filter(is_geometric, leaves(arguments).values()):
                like = torch.empty_like(given.tensor, device="meta")
                sizes = [_bytes_in_and_out(*entry) for entry in (*inputs.items(), (module, like))]
                require_memory(x.shapes, sizes, x.device)
                inputs[module] = like

    early, call = named_layers(model.to(x.device)), call_of(model, x)
    hint = building.input_hint(model, x.shapes)
    with failure_named(f"the model fails on {described(x.shapes)}", hint):
        for training in False, True:
            model.train(training)
            statistics = [(buffer, buffer.clone()) for buffer in model.buffers() if training]
            with use_contender(contender, algorithm="dense"), watching(model, record):
                call()
    for buffer, before in statistics:
        if not torch.equal(buffer, before):
            buffer.copy_(before)
    names = {layer: name for name, layer in named_layers(model).items()}
    if not names.keys() & inputs:
        raise ValueError(building.NO_CONVOLUTION)
    if late := [name for name in names.values() if name not in early]:
        notes.append(f"The build times leave out what the first call builds: {', '.join(late)}.")
    return {names[layer]: like for layer, like in inputs.items() if layer in names}


def _bytes_in_and_out(layer: HostLayer, x: torch.Tensor) -> float:
    geometry = geometry_of(layer)
    pixels = math.prod(geometry.stride) ** (-1 if geometry.output_padding is None else 1)
    return x.nbytes * (1 + pixels * layer.out_type.size / layer.in_type.size)
