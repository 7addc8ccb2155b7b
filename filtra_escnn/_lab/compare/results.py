"""What `compare` returns, and what its results.json holds."""

from typing import Literal, TypedDict

import numpy as np

from ..contenders import HARMONIC
from ..figures import Filters
from ..hardware import Environment
from ..timing import Timing

FORMAT = 1


class Errors(TypedDict):
    on_grid: float
    off_grid: float
    elements: list[dict[str, float]]  # The fields of each `ElementError`.


class LayerResults(TypedDict):
    input_shape: list[int]
    algorithm: str
    reason: str
    fastest: dict[str, str]  # What that algorithm runs, in training and in inference.
    error: Errors
    expansion_seconds: Timing
    step_seconds: dict[str, Timing]  # By algorithm.


class ColumnResults(TypedDict):
    weights: int
    first_build_seconds: float
    build_seconds: Timing
    checkpoint_bytes: dict[str, int]  # By mode.
    filters: Filters
    layers: dict[str, LayerResults]
    error: Errors | None
    expansion_seconds: Timing
    training_step_seconds: dict[str, Timing]  # This and the next two are by algorithm.
    inference_seconds: dict[str, Timing]
    peak_memory_bytes: dict[str, int]
    module_seconds: dict[str, dict[str, float]]  # Of a training step and of inference, by kind.


class ComparisonResults(TypedDict):
    format: int
    environment: Environment
    settings: dict[str, str | int | list[int] | list[list[int]]]
    notes: list[str]
    bases: dict[str, ColumnResults]
    verdict: str


def default_algorithm(contender: str) -> str:
    return "dense" if contender == HARMONIC else "auto"


def errors_of(base: ColumnResults) -> list[Errors]:
    """The model's or, failing that, each layer's."""
    return [base["error"]] if base["error"] else [x["error"] for x in base["layers"].values()]


def worst_error(base: ColumnResults, where: Literal["on_grid", "off_grid"]) -> float:
    return float(np.max([errors[where] for errors in errors_of(base)]))
