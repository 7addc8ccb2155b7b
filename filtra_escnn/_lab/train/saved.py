"""Finished runs on disk, one JSON file each, named by the run's settings and its data."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from types import UnionType
from typing import Union, cast, get_args, get_origin, get_type_hints, is_typeddict

from ..records import Environment, write_json
from .results import FORMAT, Outcome, SavedRun
from .run import FORMAT_1_START, Run


class SavedRuns:
    def __init__(self, out: Path, fingerprint: str) -> None:
        self.folder, self.fingerprint = out / "runs", fingerprint

    def path(self, run: Run) -> Path:
        identity = json.dumps([_settings(run), self.fingerprint], sort_keys=True)
        digest = hashlib.sha256(identity.encode()).hexdigest()[:12]
        network = run.group or "model"
        return self.folder / f"{run.task}-{network}-{run.contender}-seed{run.seed}-{digest}.json"

    def write(self, run: Run, outcome: Outcome, environment: Environment) -> None:
        heading = {"format": FORMAT, "run": _settings(run), "data": self.fingerprint}
        write_json(self.path(run), {**heading, "environment": environment, **outcome})

    def read(self, run: Run) -> SavedRun:
        path = self.path(run)
        try:
            saved = json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{path} is damaged ({error}); delete it to repeat that run") from None
        if not isinstance(saved, dict) or saved.get("format") not in (1, FORMAT):
            raise ValueError(
                f"{path} is not a run in format 1 or {FORMAT}; upgrade, or use another --out"
            )
        if saved["format"] == 1:
            saved["environment"] = None
        if wrong := self._wrong_keys(saved, run):
            raise ValueError(
                f"{path} is damaged (missing or wrong: {', '.join(wrong)}); "
                "delete it to repeat that run"
            )
        # A network whose loss is not finite still picks a class, and so would get a score.
        if None in saved["training_loss"]:
            epoch = saved["training_loss"].index(None)
            saved["validation"][epoch:], saved["test"] = [None] * (run.epochs - epoch), None
        return cast(SavedRun, saved)

    def _wrong_keys(self, saved: dict, run: Run) -> list[str]:
        expected = {"run": _settings(run), "data": self.fingerprint}
        return (
            _unlike(saved, SavedRun)
            or [key for key in expected if saved[key] != expected[key]]
            or [key for key in ("training_loss", "validation") if len(saved[key]) != run.epochs]
        )


def _settings(run: Run) -> dict[str, object]:
    """Those that are set. Format 1 did not write its start, and its runs keep their names."""
    return {key: value for key, value in asdict(run).items() if value not in (None, FORMAT_1_START)}


def _unlike(value: dict, typed_dict: object) -> list[str]:
    """The keys that are missing, or whose values have another type."""
    hints = get_type_hints(typed_dict)
    return [key for key in hints if key not in value or not _has_type(value[key], hints[key])]


def _has_type(value: object, hint: type) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(_has_type(value, option) for option in arguments)
    if is_typeddict(hint):
        return isinstance(value, dict) and not _unlike(value, hint)
    if origin is dict:
        return isinstance(value, dict) and all(_has_type(v, arguments[1]) for v in value.values())
    if origin is list:
        return isinstance(value, list) and all(_has_type(v, arguments[0]) for v in value)
    return isinstance(value, int | float if hint is float else hint)
