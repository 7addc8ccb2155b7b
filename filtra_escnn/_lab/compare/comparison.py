"""One model, built in each basis and measured side by side."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from rich.console import Console

from ..._checks import whole_number
from ..._hosts import is_filtra
from ..._hosts.forward import which_algorithm
from ..._math.transforms import filter_transforms
from .. import reports
from ..contenders import CONTENDERS, use_contender
from ..figures import first_filters
from ..models import count_weights
from ..records import checked_device, environment
from ..steps import expand
from ..timing import interleaved, seconds_per_call, summarise
from .report import pictures, tables
from .results import FORMAT, BasisResults, LayerResults, Results
from .subject import Subject

ALGORITHMS = "dense", "auto"
REBUILDS = 2


@dataclass(frozen=True)
class Comparison:
    """The figures of `compare`. Print it for the tables; `results` is what results.json holds."""

    results: Results

    def __str__(self) -> str:
        return reports.as_text(tables(self.results))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write results.json, results.md, errors.png, filters.png and layers.png."""
        reports.save(Path(folder), self.results, tables(self.results), pictures(self.results))


def compare(
    build: Callable[[], torch.nn.Module],
    input_shape: Sequence[int],
    *,
    device: str | torch.device | None = None,
    rounds: int = 5,
    invariant: bool = False,
    out: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Build a model once per basis, and measure its size, speed, memory and equivariance.

    Args:
        build: returns the model. Its layers should not name a basis.
        input_shape: (batch, channels, height, width).
        device: by default the GPU, if there is one.
        rounds: how often each timing is repeated.
        invariant: the model's output should not change with the input's pose, as logits do not.
        out: a folder for `Comparison.save`.
    """
    if isinstance(build, torch.nn.Module) or not callable(build):
        raise TypeError(f"build is a {type(build).__name__}; use a function that returns the model")
    if len(input_shape) != 4:
        raise ValueError(f"input_shape={input_shape!r} is not (batch, channels, height, width)")
    shape = [whole_number("input_shape", side, 1) for side in input_shape]
    rounds, device = whole_number("rounds", rounds, 1), checked_device(device)
    if out is not None:
        Path(out).mkdir(parents=True, exist_ok=True)

    notes: list[str] = []
    with Console(stderr=True).status("Building") as status, torch.random.fork_rng():
        subjects = _build_all(build, shape, device, notes)
        status.update("Measuring")
        bases = _measure(subjects, device, rounds, invariant)
    if not all(base["error"] for base in bases.values()):
        notes.append(
            "The model's field types cannot be known, so the errors are its layers'. Give it "
            "in_type and out_type attributes, or pass --invariant if it returns invariants."
        )
    settings: dict[str, object] = {"input_shape": shape, "device": str(device), "rounds": rounds}
    settings |= {"model": getattr(build, "__name__", repr(build)), "invariant": invariant}
    results = Results(
        format=FORMAT, environment=environment(device), settings=settings, notes=notes, bases=bases
    )
    if out is not None:
        Comparison(results).save(out)
    return Comparison(results)


def _build_all(
    build: Callable[[], torch.nn.Module], shape: list[int], device: torch.device, notes: list[str]
) -> dict[str, Subject]:
    models: dict[str, torch.nn.Module] = {}

    def build_in(name: str) -> None:
        torch.manual_seed(0)
        with use_contender(name, algorithm="auto"):
            models[name] = build()

    # Untimed: the first model would pay for the imports and the groups of all the others.
    try:
        build_in("filtra-bilinear")
    except Exception as error:
        raise ValueError(f"building the model fails ({type(error).__name__}: {error})") from error
    if not isinstance(models["filtra-bilinear"], torch.nn.Module):
        found = type(models["filtra-bilinear"]).__name__
        raise TypeError(f"building the model returns a {found}; return a torch.nn.Module")
    x = torch.randn(shape, device=device)
    layers = Subject(models["filtra-bilinear"], x, []).layers
    fixed = [n for n, c in layers.items() if not is_filtra(c) or c.interpolation != "bilinear"]
    if fixed:
        notes.append(
            "These layers name their own basis or have a continuous group, and do not change "
            f"between the columns: {', '.join(fixed)}."
        )

    seconds: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    for turn in range(1 + REBUILDS):
        for name in list(seconds):
            if turn == 0:
                filter_transforms.cache_clear()
            try:
                seconds[name].append(seconds_per_call(partial(build_in, name), device))
            except Exception as error:
                if name != "harmonic":
                    raise
                cause = " ".join(str(error).split())
                notes.append(f"The host cannot build this model in its harmonic basis: {cause}")
                del seconds[name]
    return {name: Subject(models[name], x, seconds[name]) for name in seconds}


def _measure(
    subjects: dict[str, Subject], device: torch.device, rounds: int, invariant: bool
) -> dict[str, BasisResults]:
    # These come first, as the training steps change the statistics of batch normalisation.
    errors = {name: subject.model_error(invariant) for name, subject in subjects.items()}
    filters = {name: first_filters(subject.model) for name, subject in subjects.items()}
    names = next(iter(subjects.values())).inputs
    layers = {name: _measure_layer(subjects, name, device, min(rounds, 3)) for name in names}

    time = partial(interleaved, device=device, rounds=rounds)
    pairs = [(name, algorithm) for name in subjects for algorithm in ALGORITHMS]
    expansion = time({n: partial(expand, s.layers.values()) for n, s in subjects.items()})
    training = time({(n, a): partial(subjects[n].training_step, a) for n, a in pairs})
    inference = time({(n, a): subjects[n].inference(a) for n, a in pairs})
    return {
        name: {
            "weights": count_weights(subject.model),
            "first_build_seconds": subject.build_seconds[0],
            "build_seconds": summarise(subject.build_seconds[1:]),
            "checkpoint_bytes": {m: subject.checkpoint_bytes(m) for m in ("train", "eval")},
            "filters": filters[name],
            "layers": {layer: layers[layer][name] for layer in layers},
            "error": errors[name],
            "expansion_seconds": expansion[name],
            "training_step_seconds": {a: training[name, a] for a in ALGORITHMS},
            "inference_seconds": {a: inference[name, a] for a in ALGORITHMS},
            "peak_memory_bytes": {a: subject.peak_memory(a) for a in ALGORITHMS},
        }
        for name, subject in subjects.items()
    }


def _measure_layer(
    subjects: dict[str, Subject], layer: str, device: torch.device, rounds: int
) -> dict[str, LayerResults]:
    calls = {(n, a): s.layer_step(layer, a) for n, s in subjects.items() for a in ALGORITHMS}
    calls |= {(n, "expansion"): partial(expand, [s.layers[layer]]) for n, s in subjects.items()}
    times = interleaved(calls, device, rounds)
    results: dict[str, LayerResults] = {}
    for name, subject in subjects.items():
        subject.use("auto")
        choice = which_algorithm(subject.layers[layer], subject.inputs[layer])
        results[name] = {
            "input_shape": list(subject.inputs[layer].shape),
            "algorithm": choice.algorithm,
            "reason": choice.reason,
            "error": subject.layer_error(layer),
            "expansion_seconds": times[name, "expansion"],
            "step_seconds": {a: times[name, a] for a in ALGORITHMS},
        }
    return results
