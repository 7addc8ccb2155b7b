"""Finished runs on disk, one JSON file each. None in them marks a divergence."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TypedDict

from ..hardware import Environment
from ..reports import write_json
from .behaviour import Behaviour, is_same
from .run import Built, Outcome, Run

FORMAT = 2


class _OfOwnModel(TypedDict, total=False):
    behaviour: Behaviour


class SavedRun(Built, Outcome, _OfOwnModel):
    format: int
    run: dict[str, str | bool | int | float]
    data: str
    environment: Environment | None  # Format 1 did not record it.


class SavedRuns:
    """`behaviours` has one for each basis of a user's model, and none for a built-in network."""

    def __init__(self, out: Path, fingerprint: str, behaviours: Mapping[str, Behaviour]) -> None:
        self.folder, self.fingerprint, self.behaviours = out / "runs", fingerprint, behaviours
        self.folder.mkdir(parents=True, exist_ok=True)

    def write(self, run: Run, built: Built, outcome: Outcome, environment: Environment) -> None:
        identity: dict[str, object] = {"run": _settings(run), "data": self.fingerprint}
        if run.contender in self.behaviours:
            identity["behaviour"] = self.behaviours[run.contender]
        digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:12]
        entries = {"format": FORMAT, **identity, "environment": environment, **built, **outcome}
        write_json(self.folder / f"{_stem(run)}-{digest}.json", entries)

    def finished(self, run: Run) -> SavedRun | None:
        return next((saved for saved in self._alike(run) if self._is_current(run, saved)), None)

    def outdated(self, run: Run) -> list[SavedRun]:
        """Those of the same command, from before the model or its initialisation changed."""
        return [saved for saved in self._alike(run) if not self._is_current(run, saved)]

    def _alike(self, run: Run) -> list[SavedRun]:
        found = map(_read, sorted(self.folder.glob(f"{_stem(run)}-*.json")))
        wanted = _options(_settings(run)), self.fingerprint
        return [saved for saved in found if (_options(saved["run"]), saved["data"]) == wanted]

    def _is_current(self, run: Run, saved: SavedRun) -> bool:
        behaviours = saved.get("behaviour", {}), self.behaviours.get(run.contender, {})
        return saved["run"] == _settings(run) and is_same(*behaviours)


def _stem(run: Run) -> str:
    return f"{run.task}-{run.group or 'model'}-{run.contender}-seed{run.seed}"


def _settings(run: Run) -> dict[str, str | float]:
    return {key: value for key, value in asdict(run).items() if value is not None}


def _options(settings: Mapping[str, str | float]) -> dict[str, str | float]:
    """What the user chose: all but the initialisation, and the digest after the model's name."""
    return {**settings, "start": "", "model": str(settings.get("model")).partition(" (")[0]}


def _read(path: Path) -> SavedRun:
    import msgspec  # The other commands run without it.

    try:
        entries = json.loads(path.read_bytes())
        if not isinstance(entries, dict) or entries.get("format") not in (1, FORMAT):
            raise ValueError(f"it is not a run in format 1 or {FORMAT}, so it may be newer")
        saved = msgspec.convert({"environment": None} | entries, SavedRun)
        losses = saved["training_loss"]
        if {len(losses), len(saved["validation"])} != {saved["run"].get("epochs")}:
            raise ValueError("it has no loss or validation score for some epoch")
    except (ValueError, msgspec.ValidationError) as error:
        raise ValueError(
            f"{path} cannot be read ({error}); upgrade, or delete it to repeat that run"
        ) from None
    # A network whose loss is not finite still picks a class, and so would get a score.
    if None in losses:
        epoch = losses.index(None)
        saved["validation"][epoch:], saved["test"] = [None] * (len(losses) - epoch), None
    return saved
