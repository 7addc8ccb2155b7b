"""What `compare` returns, and what its results.json holds."""

from typing import TypedDict

from ..figures import Filters
from ..records import Environment
from ..timing import Timing

FORMAT = 1


class Errors(TypedDict):
    on_grid: float
    off_grid: float
    elements: list[dict[str, float]]  # The fields of each `ElementError`.


class Agreement(TypedDict):
    """How far the Fourier convolution is from the dense one, and whether rounding explains it."""

    gap: float
    agrees: bool


class LayerResults(TypedDict):
    input_shape: list[int]
    algorithm: str
    reason: str
    error: Errors
    expansion_seconds: Timing
    step_seconds: dict[str, Timing]  # By algorithm.
    fourier: Agreement | None  # None where algorithm="fourier" was not run.


class BasisResults(TypedDict):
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


class Results(TypedDict):
    format: int
    environment: Environment
    settings: dict[str, object]
    notes: list[str]
    bases: dict[str, BasisResults]
