"""Resuming `filtra train` from the runs that it saved."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from commands import results
from support import ROOT, python

from filtra_escnn._lab.train import experiment

pytestmark = pytest.mark.usefixtures("undrawn")
FORMAT_1 = Path(__file__).parents[1] / "format_1" / "runs"
FORMAT_2 = Path(__file__).parent / "runs_in_format_2"
OF_A_MODEL = Path(__file__).parent / "model_in_format_2"  # Its code is in the .txt file.
RAMP = "train --data ramp.npz --epochs 1 --width 0.0625 --out out"


def stored_run(folder):
    """Puts a stored run of `RAMP --basis filtra` into out/runs, and returns its path there."""
    (file,) = folder.iterdir()
    Path("out/runs").mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(file, "out/runs"))


def test_a_run_in_format_1_opens_and_is_marked(filtra, monkeypatch):
    file = stored_run(FORMAT_1)
    monkeypatch.setattr(experiment, "train", None)
    status, printed = filtra(f"{RAMP} --basis filtra")
    assert status == 0 and "filtra, format 1" in printed and "not recorded" in printed
    base = results()["bases"]["filtra"]
    assert base["runs"] == [json.loads(file.read_text()) | {"environment": None}]
    assert (base["mean"], base["start"], results()["environment"]) == (37.5, "matern", None)


def test_a_run_in_format_1_is_never_averaged_with_new_ones(filtra):
    file = stored_run(FORMAT_1)
    before = file.read_bytes()
    for seeds in 2, 1:
        printed = filtra(f"{RAMP} --basis filtra --seeds {seeds}")[1]
        runs = results()["bases"]["filtra"]["runs"]
        assert [run["run"]["start"] for run in runs] == ["projected"] * seeds
        assert "left out" in printed and "filtra, format 1" not in printed
    assert file.read_bytes() == before


def test_a_run_in_format_2_is_resumed(filtra, monkeypatch):
    stored = json.loads(stored_run(FORMAT_2).read_text())
    monkeypatch.setattr(experiment, "train", None)
    assert filtra(f"{RAMP} --basis filtra")[0] == 0
    assert results()["bases"]["filtra"]["runs"] == [stored]
    assert results()["environment"] == stored["environment"]


@pytest.mark.slow
def test_a_run_of_a_users_model_in_format_2_is_resumed(filtra, tmp_path):
    """In a new process, since here the tests' own modules would count as the model's code."""
    stored = json.loads(stored_run(OF_A_MODEL).read_text())
    shutil.copy(OF_A_MODEL.with_suffix(".txt"), "stored.py")
    line = "train --model stored:build --data ramp.npz --epochs 1 --basis filtra --out out"
    python("-m", "filtra_escnn", *line.split(), cwd=tmp_path, PYTHONPATH=str(ROOT))
    assert results()["bases"]["filtra"]["runs"] == [stored]


def test_a_run_in_format_1_whose_loss_was_not_finite_has_diverged(filtra):
    file = stored_run(FORMAT_1)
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
        (lambda run: run | {"run": run["run"] | {"seed": 1}}, "its settings"),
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
