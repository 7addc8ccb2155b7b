"""What the benchmarks share, beyond the networks and the timer of `filtra compare`."""

import sys
import warnings
from collections.abc import Callable, Mapping
from functools import partial

import torch

import filtra_escnn
from filtra_escnn._lab.hardware import environment
from filtra_escnn._lab.models import backbone
from filtra_escnn._lab.parts import Parts
from filtra_escnn._lab.steps import training_step
from filtra_escnn._lab.timing import Key, interleaved

warnings.filterwarnings("ignore", message=".*py3nj")
CPU = torch.device("cpu")
GROUPS = "C8", "D8"
FORMATS = {"NCHW": torch.contiguous_format, "channels_last": torch.channels_last}


def medians(
    calls: Mapping[Key, Callable[[], object]], rounds: int, device: torch.device = CPU
) -> dict[Key, float]:
    return {key: timing["median"] for key, timing in interleaved(calls, device, rounds).items()}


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
