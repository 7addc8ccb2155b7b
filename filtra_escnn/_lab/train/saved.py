"""Finished runs on disk, one JSON file each, named by the run's settings and its data."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

from ..records import Environment, write_json
from .results import FORMAT, Built, Outcome, SavedRun
from .run import FORMAT_1_START, Run


class SavedRuns:
    def __init__(self, out: Path, fingerprint: str) -> None:
        self.folder, self.fingerprint = out / "runs", fingerprint

    def path(self, run: Run) -> Path:
        identity = json.dumps([_settings(run), self.fingerprint], sort_keys=True)
        digest = hashlib.sha256(identity.encode()).hexdigest()[:12]
        network = run.group or "model"
        return self.folder / f"{run.task}-{network}-{run.contender}-seed{run.seed}-{digest}.json"

    def write(self, run: Run, built: Built, outcome: Outcome, environment: Environment) -> None:
        heading = {"format": FORMAT, "run": _settings(run), "data": self.fingerprint}
        write_json(self.path(run), {**heading, "environment": environment, **built, **outcome})

    def read(self, run: Run) -> SavedRun:
        import msgspec  # The other commands run without it.

        path = self.path(run)
        try:
            entries = json.loads(path.read_bytes())
            if not isinstance(entries, dict) or entries.get("format") not in (1, FORMAT):
                raise ValueError(f"it is not a run in format 1 or {FORMAT}, so it may be newer")
            unrecorded = {"environment": None} if entries["format"] == 1 else {}
            saved = msgspec.convert(entries | unrecorded, SavedRun)
            if (saved["run"], saved["data"]) != (_settings(run), self.fingerprint):
                raise ValueError("its settings or its data are not those of its name")
            if {len(saved["training_loss"]), len(saved["validation"])} != {run.epochs}:
                raise ValueError("it has no loss or validation score for some epoch")
        except (ValueError, msgspec.ValidationError) as error:
            raise ValueError(
                f"{path} cannot be read ({error}); upgrade, or delete it to repeat that run"
            ) from None
        # A network whose loss is not finite still picks a class, and so would get a score.
        if None in saved["training_loss"]:
            epoch = saved["training_loss"].index(None)
            saved["validation"][epoch:], saved["test"] = [None] * (run.epochs - epoch), None
        return saved


def _settings(run: Run) -> dict[str, str | float]:
    """Those that are set. Format 1 did not write its start, and its runs keep their names."""
    return {key: value for key, value in asdict(run).items() if value not in (None, FORMAT_1_START)}
