"""The manual's tables say what the results say, and those are the runs of the design."""

import math
import shutil
import sys
from types import SimpleNamespace

import pytest
import torch
from support import ESCNN, ROOT

sys.path.append(str(ROOT / "benchmarks"))
from experiments import angles, design, results, tables, training  # noqa: E402

from filtra_escnn._lab.train.data import load  # noqa: E402


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: page.name)
def test_a_page_agrees_with_the_results(page):
    text = page.read_text(encoding="utf-8")
    assert tables.BLOCK.search(text)
    assert text == tables.ManualTables(results.FOLDER).filled(page), (
        "run: python benchmarks/paper.py tables"
    )


def test_the_rows_are_the_runs_of_the_design_and_no_others():
    runs, asked = results.of_the_paper(results.FOLDER).runs, set()

    def read(trial):
        asked.add(trial)
        return runs[trial]

    for task in design.TASKS:
        for trial in design.Design(read).trials(task):
            assert math.isfinite(read(trial).test)
    assert asked == runs.keys()
    rows = [(results.FOLDER / f"{t}.csv").read_text().splitlines()[1:] for t in design.TASKS]
    assert sum(map(len, rows)) == len(runs)
    assert len({record.data for record in runs.values()}) == 1


def test_the_runs_at_any_angle_are_of_their_design():
    runs = results.at_any_angle(results.FOLDER).runs
    assert runs.keys() == set(angles.trials())
    assert len((results.FOLDER / "angles.csv").read_text().splitlines()) == 1 + len(runs)
    assert all(bool(record.by_angle) == trial.has_curve for trial, record in runs.items())


@pytest.mark.slow
@pytest.mark.parametrize("network, shown", [("residual", "upright"), ("Gaussian pool", "corner")])
def test_a_run_at_any_angle_is_stored(network, shown, tmp_path):
    trial = angles.Trial(network, "C4", angles.SMOOTH, True, shown, images=32, test_images=16)
    data = load(None, 32, 16)
    record = angles.train(trial, data)
    assert (record.turned is None) == (shown == "corner") and record.training_loss > 0
    results.at_any_angle(tmp_path).add(trial, record)
    assert results.at_any_angle(tmp_path).runs == {trial: record}


@pytest.mark.parametrize("task, sign", [("classification", -1), ("orientation", 1)])
@pytest.mark.parametrize("best", [0.00025, 0.004, 0.064])
def test_the_rates_grow_until_the_best_is_at_neither_end(task, sign, best):
    def result(trial):
        distance = abs(math.log(best / trial.learning_rate))
        return SimpleNamespace(
            validation=math.nan if trial.learning_rate > 0.1 else sign * distance
        )

    tuner, trial = design.Design(result), design.Trial(task, "C8", 5, "filtra")
    assert tuner.tuned(trial).learning_rate == best
    assert min(tuner.rates_tried(trial)) < best < max(tuner.rates_tried(trial))


def test_under_the_papers_protocol_a_weight_is_a_tap():
    space = ESCNN.space("C8")
    options = {"basis": "filtra", "interpolation": "bilinear"}
    layer = ESCNN.nn.R2Conv(space.type(space.trivial_repr), ESCNN.regular(space, 1), 3, **options)
    start = layer.expand_parameters()[0].detach()
    training.as_the_authors_have_it(layer)
    kernel = layer.expand_parameters()[0]
    torch.testing.assert_close(kernel, start)
    (weights,) = (parameter for parameter in layer.parameters() if parameter.requires_grad)
    torch.testing.assert_close(kernel[0].flatten().sort().values, weights.sort().values)


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["ours", "paper"])
def test_a_run_is_appended_to_the_stored_ones(protocol, tmp_path):
    stored = shutil.copytree(results.FOLDER, tmp_path / "results")
    before = (stored / "orientation.csv").read_text()
    trial = design.Trial("orientation", "C8", 3, "filtra-bilinear", protocol, 64, 0.001)
    record = training.train(trial, load(None, 64, 32, size=(design.SIDE, design.SIDE)))
    assert 0 < record.test < 180 and 0 < record.validation < 180
    results.of_the_paper(stored).add(trial, record)
    assert results.of_the_paper(stored).runs == results.of_the_paper(results.FOLDER).runs | {
        trial: record
    }
    assert (stored / "orientation.csv").read_text().startswith(before)


def test_a_new_folder_keeps_a_divergence_and_names_a_damaged_row(tmp_path):
    trial, folder = design.Trial("orientation", "C8", 3, "plain", learning_rate=1), tmp_path / "new"
    record = design.Record(5, math.nan, None, math.nan, 1.5, "0123", "a, b")
    results.of_the_paper(folder).add(trial, record)
    assert repr(results.of_the_paper(folder).runs[trial]) == repr(record)
    with (folder / "orientation.csv").open("a") as file:
        file.write("orientation,C8,3,plain,ours,9600,1,1,5,0.")
    with pytest.raises(ValueError, match="line 3 of .*orientation.csv is damaged"):
        results.of_the_paper(folder)
