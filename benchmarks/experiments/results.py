"""The finished runs: a CSV file for each task, with one row for each run."""

import csv
from dataclasses import asdict, fields
from pathlib import Path
from typing import TypeVar

from .design import TASKS, Record, Trial

FOLDER = Path(__file__).parents[1] / "results"
TIMES = "times.json"
COLUMNS = [field.name for field in fields(Trial) + fields(Record)]
Half = TypeVar("Half", Trial, Record)  # Of a row.


class Records:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.runs: dict[Trial, Record] = {}
        for path in filter(Path.exists, map(self._path, TASKS)):
            with path.open(encoding="utf-8-sig", newline="") as file:
                rows = csv.DictReader(file)
                try:
                    self.runs.update((_parsed(Trial, row), _parsed(Record, row)) for row in rows)
                except (KeyError, ValueError) as error:
                    raise ValueError(
                        f"line {rows.line_num} of {path} is damaged ({error!r}); delete that line "
                        "to repeat its run"
                    ) from None

    def add(self, trial: Trial, record: Record) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._path(trial.task).open("a", encoding="utf-8", newline="") as file:
            rows = csv.DictWriter(file, COLUMNS, lineterminator="\n")
            if not file.tell():
                rows.writeheader()
            rows.writerow(asdict(trial) | asdict(record))
        self.runs[trial] = record

    def _path(self, task: str) -> Path:
        return self.folder / f"{task}.csv"


def _parsed(cls: type[Half], row: dict[str, str]) -> Half:
    values = {}
    for field in fields(cls):
        cell = row[field.name]
        if field.type == float | None:
            values[field.name] = float(cell) if cell else None
        elif cell:
            values[field.name] = field.type(cell)
        else:
            raise ValueError(f"{field.name} is empty")
    return cls(**values)
