"""One model, built in each basis and measured side by side."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from ..._checks import whole_number
from ..._hosts.forward import which_algorithm
from ..._hosts.geometric import tensor_of
from ..._hosts.protocols import HostLayer
from ..._tools.copying import copy_model
from ..._tools.watching import Nested
from ..._torch import pytree
from .. import reports
from ..building import require_builder
from ..contenders import use_isotropic
from ..figures import first_filters
from ..hardware import checked_device, environment
from ..models import count_weights
from ..steps import expand, layer_step
from ..timing import announce, interleaved, summarise
from .arguments import examples_on, random_tensors
from .columns import Column, build_columns
from .display import pictures, tables
from .errors import layer_error, model_error
from .results import FORMAT, ColumnResults, ComparisonResults, LayerResults, default_algorithm
from .verdict import verdict


@dataclass(frozen=True)
class Comparison:
    """The figures of `compare`. Print it for the tables.

    Attributes:
        results: a dict, as results.json holds it. `results["bases"][name]` has a basis's figures.
    """

    results: ComparisonResults

    def __str__(self) -> str:
        return reports.as_text(tables(self.results))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write results.json, results.md, errors.png, filters.png and layers.png.

        A report that is in the folder already moves to `earlier/1`, `earlier/2` and so on.
        """
        reports.save(Path(folder), self.results, tables(self.results), pictures(self.results))


def compare(
    build: Callable[[], torch.nn.Module],
    input_shape: Sequence[int] | None = None,
    *,
    examples: Nested = None,
    device: str | torch.device | None = None,
    rounds: int = 5,
    invariant: bool = False,
    isotropic: bool = False,
    out: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Build a model once per basis, and measure its size, speed, memory and equivariance.

    It prints its progress to stderr.

    Args:
        build: returns the model. Its layers should not name a basis.
        input_shape: that of one random input, such as (batch, channels, height, width). A model
            of volumes takes one more side, and one of `Linear`s none.
        examples: in its place, a tensor to call the model on, or a tuple of its arguments. Tensors
            may have any rank and dtype, be `GeometricTensor`s, and lie in lists and dicts.
        device: by default the GPU, if there is one.
        rounds: how often each timing is repeated.
        invariant: the output should not change with the pose, as logits do not. Pass it if the
            model's last layers do not show that.
        isotropic: as for `use_basis`, in every basis.
        out: a folder for `Comparison.save`.

    Returns:
        The figures. Print them, read `.results`, or call `.save(folder)`.

    >>> import filtra_escnn
    >>> from escnn import gspaces, nn
    >>> space = gspaces.rot2dOnR2(4)
    >>> fields = space.type(space.regular_repr)
    >>> build = lambda: nn.R2Conv(fields, fields, 3, bias=False)
    >>> comparison = filtra_escnn.compare(build, (1, 4, 9, 9), rounds=1)
    >>> comparison.results["bases"]["filtra-full"]["weights"]
    36
    """
    require_builder(build)
    rounds, device = whole_number("rounds", rounds, 1), checked_device(device)
    if (input_shape is None) == (examples is None):
        raise TypeError("pass either input_shape, such as (4, 1, 33, 33), or examples")
    if input_shape is not None:
        if not isinstance(input_shape, Sequence) or any(
            tensor_of(x) is not None for x in input_shape
        ):
            raise TypeError("input_shape is not a list of numbers; pass tensors as examples=")
        examples = random_tensors([input_shape], device)
    else:  # A model may change its input in place.
        examples = pytree.tree_map_only(torch.Tensor, torch.clone, examples)
    inputs = examples_on(device, examples)
    if out is not None:
        Path(out).mkdir(parents=True, exist_ok=True)

    notes = ["Every basis has isotropic=True."] if isotropic else []
    with torch.random.fork_rng(), use_isotropic(isotropic):
        torch.manual_seed(0)
        columns = build_columns(build, inputs, notes)
        bases = _measure(columns, device, rounds, invariant, notes)
    results: ComparisonResults = {
        "format": FORMAT,
        "environment": environment(device),
        "settings": {
            "input_shape": inputs.shapes[0],
            "input_shapes": inputs.shapes,
            "device": str(device),
            "rounds": rounds,
            "invariant": invariant,
            "isotropic": isotropic,
            "model": getattr(build, "__name__", repr(build)),
        },
        "notes": list(dict.fromkeys(notes)),
        "bases": bases,
        "verdict": verdict(bases),
    }
    if out is not None:
        Comparison(results).save(out)
    return Comparison(results)


def _measure(
    columns: dict[str, Column], device: torch.device, rounds: int, invariant: bool, notes: list[str]
) -> dict[str, ColumnResults]:
    variants = {(n, a): s for n, column in columns.items() for a, s in column.variants.items()}
    dense = {name: column.variants["dense"] for name, column in columns.items()}
    # These come first, as the training steps change the statistics of batch normalisation.
    errors = {
        name: model_error(dense[name].model, dense[name].x, invariant, notes)
        for name in _each("Equivariance", dense)
    }
    filters = {name: first_filters(variant.model) for name, variant in dense.items()}
    inputs, few = next(iter(columns.values())).inputs, min(rounds, 3)
    layers = {
        layer: _measure_layer(columns, layer, torch.randn_like(inputs[layer], device=device), few)
        for layer in _each("Layer", inputs)
    }

    time = partial(interleaved, device=device, rounds=rounds)
    expansion = time({name: partial(expand, v.layers.values()) for name, v in dense.items()})
    training = time({key: v.training_step for key, v in variants.items()}, label="Training steps")
    inference = time({key: v.inference()[1] for key, v in variants.items()}, label="Inference")
    return {
        name: {
            "weights": count_weights(dense[name].model),
            "first_build_seconds": columns[name].build_seconds[0],
            "build_seconds": summarise(columns[name].build_seconds[1:]),
            "checkpoint_bytes": {m: dense[name].checkpoint_bytes(m) for m in ("train", "eval")},
            "filters": filters[name],
            "layers": {layer: layers[layer][name] for layer in layers},
            "error": errors[name] if all(errors.values()) else None,
            "expansion_seconds": expansion[name],
            "training_step_seconds": {a: training[name, a] for a in columns[name].variants},
            "inference_seconds": {a: inference[name, a] for a in columns[name].variants},
            "peak_memory_bytes": {a: v.peak_memory() for a, v in columns[name].variants.items()},
            "module_seconds": variants[name, default_algorithm(name)].module_seconds(few),
        }
        for name in _each("Memory and modules", columns)
    }


def _each(stage: str, names: Collection[str]) -> Iterator[str]:
    for number, name in enumerate(names, start=1):
        announce(f"{stage}: {name}, {number} of {len(names)}")
        yield name


def _measure_layer(
    columns: dict[str, Column], layer: str, x: torch.Tensor, rounds: int
) -> dict[str, LayerResults]:
    built = {(n, a): s.layers[layer] for n, c in columns.items() for a, s in c.variants.items()}
    calls = {key: layer_step(module, x, backward=True) for key, module in built.items()}
    calls |= {(name, "expansion"): partial(expand, [built[name, "dense"]]) for name in columns}
    times = interleaved(calls, x.device, rounds)
    choices = {name: which_algorithm(built[name, "auto"], x) for name in columns}
    return {
        name: {
            "input_shape": list(x.shape),
            "algorithm": choices[name].algorithm,
            "reason": choices[name].reason,
            "fastest": _fastest_choices(built[name, "auto"], x),
            "error": layer_error(built[name, "dense"], x.shape),
            "expansion_seconds": times[name, "expansion"],
            "step_seconds": {a: times[name, a] for a in column.variants},
        }
        for name, column in columns.items()
    }


def _fastest_choices(layer: HostLayer, x: torch.Tensor) -> dict[str, str]:
    layer, choices = copy_model(layer), {}
    layer.algorithm = "fastest"
    for mode, is_training in ("training", True), ("inference", False):
        with torch.set_grad_enabled(is_training):
            given = x.detach().requires_grad_(is_training)
            choices[mode] = which_algorithm(layer.train(is_training), given).algorithm
    return choices
