"""What a saved run and the results.json of `filtra train` hold. None marks a divergence."""

from typing import TypedDict

from ..figures import Filters
from ..records import Environment
from .pairs import Difference

FORMAT = 2


class Outcome(TypedDict):
    weights: int
    build_seconds: float
    training_seconds: float
    training_loss: list[float | None]  # This and the next are by epoch.
    validation: list[float | None]
    test: float | None
    filters: Filters


class SavedRun(Outcome):
    format: int
    run: dict[str, str | float]
    data: str
    environment: Environment | None  # Format 1 did not record it.


class BasisResults(TypedDict):
    weights: int
    start: str | None
    learning_rate: float
    mean: float | None
    deviation: float | None
    runs: list[SavedRun]  # By seed.


class Results(TypedDict):
    format: int
    environment: Environment | None  # That of every run, if they share one.
    settings: dict[str, object]
    notes: list[str]
    bases: dict[str, BasisResults]
    differences: dict[str, Difference | None]
    verdict: str
