"""An experiment's finished runs: a CSV file, with one row for each."""

import csv
from dataclasses import asdict, fields
from pathlib import Path
from types import ModuleType
from typing import TypeVar, get_args

from . import angles, backbone, resnet

FOLDER = Path(__file__).parents[1] / "results"
EXPERIMENTS = {"resnet": resnet, "backbone": backbone, "angles": angles}
Trial = resnet.Trial | backbone.Trial | angles.Trial
Record = resnet.Record | backbone.Record | angles.Record
Half = TypeVar("Half", bound=Trial | Record)  # Of a row.


def path_of(experiment: ModuleType, folder: Path) -> Path:
    return folder / f"{experiment.__name__.rpartition('.')[2]}.csv"


def read(experiment: ModuleType, folder: Path) -> dict[Trial, Record]:
    path = path_of(experiment, folder)
    if not path.exists():
        return {}
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file)
        try:
            return {_parsed(experiment.Trial, r): _parsed(experiment.Record, r) for r in rows}
        except (KeyError, ValueError) as error:
            raise ValueError(
                f"line {rows.line_num} of {path} is damaged ({error!r}); delete that line to "
                "repeat its run"
            ) from None


def add(experiment: ModuleType, folder: Path, trial: Trial, record: Record) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    row = asdict(trial) | asdict(record)
    with path_of(experiment, folder).open("a", encoding="utf-8", newline="") as file:
        rows = csv.DictWriter(file, row, lineterminator="\n")
        if not file.tell():
            rows.writeheader()
        rows.writerow(row)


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
