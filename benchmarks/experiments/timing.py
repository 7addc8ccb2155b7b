"""How long a training step of each network takes. They take turns, on a quiet machine."""

from dataclasses import replace
from functools import partial

import torch

from filtra_escnn._lab.records import environment
from filtra_escnn._lab.reports import machine
from filtra_escnn._lab.timing import interleaved
from filtra_escnn._lab.train.built_in import BuiltIn
from filtra_escnn._lab.train.data import Data
from filtra_escnn._lab.train.run import Run, epochs

from . import design
from .training import CPU, drawn_for, run_of

IMAGES, ROUNDS = 320, 7


def seconds_per_image(data: Data) -> dict[str, str | dict[str, dict[str, float]]]:
    times = {}
    for group in design.GROUPS:
        for size in design.KERNEL_SIZES:
            calls = {}
            for name, (contender, algorithm) in design.TIMED.items():
                trial = design.Trial("classification", group, size, contender, learning_rate=1e-3)
                run, few = run_of(trial), drawn_for(replace(trial, images=IMAGES), data)
                calls[name] = partial(_one_pass, BuiltIn(data, algorithm)(run), run, few)
            timings = interleaved(calls, CPU, ROUNDS)
            times[f"{group}, {size}×{size}"] = {
                name: round(timing["median"] / IMAGES, 6) for name, timing in timings.items()
            }
    return {"seconds_per_image": times, "machine": machine(environment(CPU))}


def _one_pass(model: torch.nn.Module, run: Run, data: Data) -> None:
    list(epochs(model, run, data, CPU))
