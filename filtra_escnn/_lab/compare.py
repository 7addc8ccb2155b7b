"""One model, built in each basis and measured side by side."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from rich.console import Console

from .._checks import whole_number
from .._hosts import is_filtra
from .._math.transforms import filter_transforms
from .._tools.equivariance import EquivarianceReport
from . import figures, tables
from .contenders import CONTENDERS, use_contender
from .measures import Subject
from .records import FORMAT, checked_device, environment, write_json
from .timing import interleaved, seconds_per_call, summarise
from .training import count_weights, first_filters

ALGORITHMS = "dense", "auto"
REBUILDS = 2


@dataclass(frozen=True)
class Comparison:
    """The figures of `compare`. Print it for the tables; `results` is what results.json holds."""

    results: dict[str, Any]

    def __str__(self) -> str:
        return tables.as_text(tables.comparison(self.results))

    def save(self, folder: str | os.PathLike) -> None:
        """Write results.json, results.md, errors.png, filters.png and layers.png."""
        out, bases = Path(folder), self.results["bases"]
        write_json(out / "results.json", self.results)
        tables.write_markdown(out / "results.md", tables.comparison(self.results))
        figures.errors(bases, out / "errors.png")
        figures.filters(
            {name: base["filters"] for name, base in bases.items()}, out / "filters.png"
        )
        figures.layer_times(bases, out / "layers.png")


def compare(
    build: Callable[[], torch.nn.Module],
    input_shape: Sequence[int],
    *,
    device: str | torch.device | None = None,
    rounds: int = 5,
    invariant: bool = False,
    out: str | os.PathLike | None = None,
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
        subjects, bases = _build_all(build, shape, device, notes)
        status.update("Measuring equivariance")
        _add_errors(subjects, bases, invariant, notes)
        status.update("Timing the model")
        _add_model_times(subjects, bases, device, rounds)
        status.update("Timing each layer")
        _add_layer_times(subjects, bases, device, rounds)
    settings = {"input_shape": shape, "device": str(device), "rounds": rounds}
    settings |= {"model": getattr(build, "__name__", repr(build)), "invariant": invariant}
    comparison = Comparison(
        {
            "format": FORMAT,
            "environment": environment(device),
            "settings": settings,
            "notes": list(dict.fromkeys(notes)),
            "bases": bases,
        }
    )
    if out is not None:
        comparison.save(out)
    return comparison


def _build_all(
    build: Callable, shape: list[int], device: torch.device, notes: list[str]
) -> tuple[dict[str, Subject], dict[str, Any]]:
    models: dict[str, Any] = {}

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
    layers = Subject(models["filtra-bilinear"], x).layers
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
    subjects = {name: Subject(models[name], x) for name in seconds}
    bases = {
        name: {
            "weights": count_weights(subject.model),
            "first_build_seconds": seconds[name][0],
            "build_seconds": summarise(seconds[name][1:]),
            "checkpoint_bytes": {
                mode: subject.checkpoint_bytes(mode == "train") for mode in ("train", "eval")
            },
            "filters": first_filters(subject.model),
            "layers": {
                layer: {"input_shape": list(x.shape), **subject.choice(layer)}
                for layer, x in subject.inputs.items()
            },
        }
        for name, subject in subjects.items()
    }
    return subjects, bases


def _errors(report: EquivarianceReport) -> dict[str, Any]:
    elements = [element._asdict() for element in report.elements]
    return {"on_grid": report.on_grid, "off_grid": report.off_grid, "elements": elements}


def _add_errors(
    subjects: dict[str, Subject], bases: dict[str, Any], invariant: bool, notes: list[str]
) -> None:
    for name, subject in subjects.items():
        for layer, entry in bases[name]["layers"].items():
            entry["error"] = _errors(subject.layer_error(layer))
        try:
            bases[name]["error"] = _errors(subject.model_error(invariant))
        except (TypeError, ValueError):
            bases[name]["error"] = None
            notes.append(
                "The model's field types cannot be known, so the errors are its layers'. Give it "
                "in_type and out_type attributes, or pass --invariant if it returns invariants."
            )


def _add_model_times(
    subjects: dict[str, Subject], bases: dict[str, Any], device: torch.device, rounds: int
) -> None:
    pairs = [(name, algorithm) for name in subjects for algorithm in ALGORITHMS]
    expansion = interleaved({n: s.expansions for n, s in subjects.items()}, device, rounds)
    training = interleaved(
        {(n, a): partial(subjects[n].training_step, a) for n, a in pairs}, device, rounds
    )
    inference = interleaved({(n, a): subjects[n].inference(a) for n, a in pairs}, device, rounds)
    for name, subject in subjects.items():
        bases[name] |= {
            "expansion_seconds": expansion[name],
            "training_step_seconds": {a: training[name, a] for a in ALGORITHMS},
            "inference_seconds": {a: inference[name, a] for a in ALGORITHMS},
            "peak_memory_bytes": {a: subject.peak_memory(a) for a in ALGORITHMS},
        }


def _add_layer_times(
    subjects: dict[str, Subject], bases: dict[str, Any], device: torch.device, rounds: int
) -> None:
    for layer in next(iter(bases.values()))["layers"]:
        calls: dict[tuple[str, str], Callable] = {}
        for name, subject in subjects.items():
            calls[name, "expansion"] = partial(subject.expansion, layer)
            calls |= {(name, a): partial(subject.layer_step, layer, a) for a in ALGORITHMS}
        times = interleaved(calls, device, min(rounds, 3))
        for name in subjects:
            bases[name]["layers"][layer] |= {
                "expansion_seconds": times[name, "expansion"],
                "step_seconds": {a: times[name, a] for a in ALGORITHMS},
            }
