"""Resuming `filtra train` from the runs that it saved."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from commands import results

from filtra_escnn._lab.train import experiment

pytestmark = pytest.mark.usefixtures("undrawn")
FORMAT_1 = Path(__file__).parents[1] / "format_1" / "runs"
FORMAT_2 = Path(__file__).parent / "runs_in_format_2"
OF_A_MODEL = Path(__file__).parent / "model_in_format_2"  # Its code is in the .txt file.
WITH_BEHAVIOUR = Path(__file__).parent / "model_with_behaviour"  # A later run of the same code.
STORED = "train --model stored:build --data ramp.npz --epochs 1 --basis filtra --out out"
RAMP = "train --data ramp.npz --epochs 1 --width 0.0625 --out out"


def stored_run(folder):
    """Puts a stored run of `RAMP --basis filtra` into out/runs, and returns its path there."""
    (file,) = folder.iterdir()
    Path("out/runs").mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(file, "out/runs"))


@pytest.fixture
def stored_code(filtra):
    shutil.copy(OF_A_MODEL.with_suffix(".txt"), "stored.py")
    yield
    sys.modules.pop("stored", None)


@pytest.mark.parametrize(
    "folder,line", [(FORMAT_1, f"{RAMP} --basis filtra"), (OF_A_MODEL, STORED)], ids=["1", "model"]
)
def test_a_run_that_may_be_of_another_model_opens_whole_and_is_not_averaged(
    filtra, stored_code, folder, line
):
    file = stored_run(folder)
    before = file.read_bytes()
    status, printed = filtra(line)
    assert status == 0 and "left out" in printed and file.read_bytes() == before
    assert results()["outdated"] == [{"environment": None} | json.loads(before)]
    assert results()["bases"]["filtra"]["runs"] != results()["outdated"]


def test_a_harmonic_run_in_format_1_is_resumed(filtra, monkeypatch):
    run = json.loads((file := stored_run(FORMAT_1)).read_text())
    run["run"]["contender"] = "harmonic"
    file.with_name(file.name.replace("filtra", "harmonic")).write_text(json.dumps(run))
    monkeypatch.setattr(experiment, "train", None)
    assert "not recorded" in filtra(f"{RAMP} --basis harmonic")[1]
    assert results()["bases"]["harmonic"]["runs"] == [run | {"environment": None}]


def test_a_run_in_format_2_is_resumed(filtra, monkeypatch):
    stored = json.loads(stored_run(FORMAT_2).read_text())
    monkeypatch.setattr(experiment, "train", None)
    assert filtra(f"{RAMP} --basis filtra")[0] == 0
    assert results()["bases"]["filtra"]["runs"] == [stored]
    assert results()["environment"] == stored["environment"]


def test_a_run_of_a_users_model_is_resumed(filtra, stored_code, monkeypatch):
    stored = json.loads(stored_run(WITH_BEHAVIOUR).read_text())
    monkeypatch.setattr(experiment, "train", None)
    assert filtra(STORED)[0] == 0
    assert results()["bases"]["filtra"]["runs"] == [stored]


def test_a_run_whose_loss_was_not_finite_has_diverged(filtra):
    file = stored_run(FORMAT_2)
    file.write_text(json.dumps(json.loads(file.read_text()) | {"training_loss": [None]}))
    assert "diverged" in filtra(f"{RAMP} --basis filtra")[1]


@pytest.mark.parametrize(
    "damage,cause",
    [
        (lambda run: {"format": 1}, "missing required field"),
        (lambda run: run | {"format": 3}, "upgrade"),
        (lambda run: [run], "not a run"),
        (lambda run: run | {"test": "high"}, "$.test"),
        (lambda run: run | {"validation": []}, "validation score"),
        (lambda run: run | {"filters": [1]}, "$.filters[0]"),
        (lambda run: run | {"environment": {}}, "$.environment"),
        (
            lambda run: run | {"environment": {"versions": {}, "hardware": {}}},
            "$.environment.hardware",
        ),
        (lambda run: run | {"behaviour": [1]}, "$.behaviour"),
    ],
)
def test_a_damaged_run_gets_one_line(filtra, damage, cause):
    file = stored_run(FORMAT_2)
    file.write_text(json.dumps(damage(json.loads(file.read_text()))))
    message, _ = filtra(f"{RAMP} --basis filtra")
    assert cause in message and file.name in message and "\n" not in message


def test_each_time_keeps_the_machine_that_it_was_measured_on(filtra):
    file = stored_run(FORMAT_2)
    run = json.loads(file.read_text()) | {"training_seconds": 1234.0}
    run["environment"]["hardware"]["threads"] = 999
    file.write_text(json.dumps(run))
    printed = filtra(f"{RAMP} --basis filtra --seeds 2")[1]
    assert re.search(r"1,234 \(1\), \S+ \(2\)", printed)
    assert re.search(r"^\(1\) .* 999 threads", printed, re.MULTILINE)
    runs = results()["bases"]["filtra"]["runs"]
    threads = [run["environment"]["hardware"]["threads"] for run in runs]
    assert threads == [999, torch.get_num_threads()] and results()["environment"] is None
