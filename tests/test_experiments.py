"""The manual's tables say what the files of results say, and those are the runs of the plan."""

import json
import math
import sys

import pytest
import torch
from support import ESCNN, ROOT

sys.path.append(str(ROOT / "benchmarks"))
from experiments import plan, tables, training  # noqa: E402

from filtra_escnn._lab.train.data import load  # noqa: E402


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: page.name)
def test_a_page_agrees_with_the_files(page):
    text = page.read_text(encoding="utf-8")
    assert tables.BLOCK.search(text)
    assert text == tables.Tables(plan.RESULTS).filled(page), (
        "run: python benchmarks/paper.py tables"
    )


def test_the_files_are_the_runs_of_the_plan_and_no_others():
    asked = set()

    def read(trial):
        asked.add(trial)
        return trial.read(plan.RESULTS)

    for task in plan.TASKS:
        for trial in plan.Plan(read).trials(task):
            assert read(trial)["test"] is not None
    assert {trial.path(plan.RESULTS) for trial in asked} == set(plan.RESULTS.glob("*/*.json"))
    for trial in asked:
        assert trial.read(plan.RESULTS).items() >= vars(trial).items()
    assert len({trial.read(plan.RESULTS)["data"] for trial in asked}) == 1


@pytest.mark.parametrize("task, sign", [("classification", -1), ("orientation", 1)])
@pytest.mark.parametrize("best", [0.00025, 0.004, 0.064])
def test_the_rates_grow_until_the_best_is_at_neither_end(task, sign, best):
    def result(trial):
        distance = abs(math.log(best / trial.learning_rate))
        return {"validation": None if trial.learning_rate > 0.1 else sign * distance}

    tuner, trial = plan.Plan(result), plan.Trial(task, "C8", 5, "filtra")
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


@pytest.mark.parametrize("protocol", ["ours", "paper"])
def test_a_run_gives_a_file_like_the_stored_ones(protocol):
    trial = plan.Trial("orientation", "C8", 3, "filtra-bilinear", protocol, 64, 0.001)
    result = training.train(trial, load(None, 64, 32, size=(plan.SIDE, plan.SIDE)))
    stored = next(plan.RESULTS.glob(f"{protocol}-orientation-*/*-seed0.json"))
    assert result.keys() == json.loads(stored.read_text()).keys()
    assert 0 < result["test"] < 180
