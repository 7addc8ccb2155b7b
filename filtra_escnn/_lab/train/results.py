"""What a saved run and the results.json of `filtra train` hold. None marks a divergence."""

from typing import TypedDict

from ..figures import Filters
from ..records import Environment
from .pairs import Paired

FORMAT = 2


class Built(TypedDict):
    weights: int
    build_seconds: float


class Scored(TypedDict):
    training_seconds: float
    test: float | None


class Outcome(Scored):
    training_loss: list[float | None]  # This and the next are by epoch.
    validation: list[float | None]
    filters: Filters


class SavedRun(Built, Outcome):
    format: int
    run: dict[str, str | bool | int | float]
    data: str
    environment: Environment | None  # Format 1 did not record it.


class BasisResults(TypedDict):
    weights: int
    start: str | None
    learning_rate: float
    mean: float | None
    deviation: float | None
    runs: list[SavedRun]  # By seed.


class Results(Paired):
    format: int
    environment: Environment | None  # That of every run, if they share one.
    settings: dict[str, str | float | list[float] | dict[str, int]]
    classes: dict[str, list[int]]  # Each one's training, validation and test images.
    notes: list[str]
    bases: dict[str, BasisResults]
