"""The finished runs: a CSV file for each task, with one row for each run."""

import csv
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Generic, TypeVar, get_args

from . import angles, design

FOLDER = Path(__file__).parents[1] / "results"
TIMES = "times.json"
Trial = TypeVar("Trial", design.Trial, angles.Trial)
Record = TypeVar("Record", design.Record, angles.Record)
Half = TypeVar("Half", design.Trial, angles.Trial, design.Record, angles.Record)  # Of a row.


class Records(Generic[Trial, Record]):
    def __init__(
        self, folder: Path, tasks: Sequence[str], trial: type[Trial], record: type[Record]
    ) -> None:
        self.folder = folder
        self.runs: dict[Trial, Record] = {}
        for path in filter(Path.exists, map(self._path, tasks)):
            with path.open(encoding="utf-8-sig", newline="") as file:
                rows = csv.DictReader(file)
                try:
                    self.runs.update((_parsed(trial, row), _parsed(record, row)) for row in rows)
                except (KeyError, ValueError) as error:
                    raise ValueError(
                        f"line {rows.line_num} of {path} is damaged ({error!r}); delete that line "
                        "to repeat its run"
                    ) from None

    def add(self, trial: Trial, record: Record) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        row = asdict(trial) | asdict(record)
        with self._path(trial.task).open("a", encoding="utf-8", newline="") as file:
            rows = csv.DictWriter(file, row, lineterminator="\n")
            if not file.tell():
                rows.writeheader()
            rows.writerow(row)
        self.runs[trial] = record

    def _path(self, task: str) -> Path:
        return self.folder / f"{task}.csv"


def of_the_paper(folder: Path) -> Records[design.Trial, design.Record]:
    return Records(folder, design.TASKS, design.Trial, design.Record)


def at_any_angle(folder: Path) -> Records[angles.Trial, angles.Record]:
    return Records(folder, [angles.TASK], angles.Trial, angles.Record)


def _parsed(cls: type[Half], row: dict[str, str]) -> Half:
    values = {}
    for field in fields(cls):
        cell, (kind, *may_be_none) = row[field.name], get_args(field.type) or [field.type]
        if cell:
            values[field.name] = (
                {"True": True, "False": False}[cell] if kind is bool else kind(cell)
            )
        elif may_be_none:
            values[field.name] = None
        else:
            raise ValueError(f"{field.name} is empty")
    return cls(**values)
