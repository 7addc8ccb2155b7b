"""What the benchmarks share, beyond the networks and the timer of `filtra compare`."""

import multiprocessing
import sys
import tracemalloc
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

import torch

import filtra_escnn
from filtra_escnn._lab.models import backbone
from filtra_escnn._lab.parts import Parts
from filtra_escnn._lab.records import environment
from filtra_escnn._lab.steps import training_step
from filtra_escnn._lab.timing import Key, interleaved, peak_bytes
from filtra_escnn._math.bases import shared_filters

warnings.filterwarnings("ignore", message=".*py3nj")
Result = TypeVar("Result")
CPU = torch.device("cpu")
GROUPS = "C8", "D8"
FORMATS = {"NCHW": torch.contiguous_format, "channels_last": torch.channels_last}


def medians(
    calls: Mapping[Key, Callable[[], object]], rounds: int, device: torch.device = CPU
) -> dict[Key, float]:
    return {key: timing["median"] for key, timing in interleaved(calls, device, rounds).items()}


def in_a_new_process(function: Callable[..., Result], *arguments: object) -> Result:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def peak_megabytes(build: Callable[[], torch.nn.Module]) -> float:
    """Of building a layer and its filters: numpy's peak and torch's, less the weights."""
    shared_filters.cache_clear()
    layers = []
    tracemalloc.start()
    in_torch = peak_bytes(lambda: layers.append(build()), CPU)
    in_numpy = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (in_numpy + in_torch - layers[-1].weights.nbytes) / 1e6


def kept_megabytes(stock: torch.nn.Module) -> float:
    """A lower bound on that, for a stock layer."""
    return sum(buffer.nbytes for buffer in stock.buffers()) / 1e6


def backbone_in(parts: Parts, basis: str, algorithm: str, width: float = 1.0) -> torch.nn.Module:
    with filtra_escnn.use_basis(basis, algorithm=algorithm):
        return backbone(parts, parts.image(1), width)[0]


def trainer(parts: Parts, model: torch.nn.Module, x: torch.Tensor) -> Callable[[], None]:
    """A training step of the model on a plain tensor."""
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-5)
    return partial(training_step, partial(model, parts.wrap(x, model.in_type)), optimiser)


def run_sections(sections: Mapping[str, Callable[[], None]]) -> None:
    """Run the sections that the command line names, or all of them."""
    if unknown := set(sys.argv[1:]) - sections.keys():
        sys.exit(f"unknown sections {sorted(unknown)}; use {', '.join(sections)}")
    torch.manual_seed(0)
    print(environment(CPU))
    for name in sys.argv[1:] or sections:
        sections[name]()
