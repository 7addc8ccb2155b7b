"""The manual's tables say what the results say, and those are the runs of the design."""

import math
import sys

import pytest
import torch
from support import ESCNN, ROOT

sys.path.append(str(ROOT / "benchmarks"))
from experiments import angles, backbone, resnet, results, tables  # noqa: E402

from filtra_escnn._lab.train.data import load  # noqa: E402


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: page.name)
def test_a_page_agrees_with_the_results(page):
    text = page.read_text(encoding="utf-8")
    assert tables.BLOCK.search(text)
    assert text == tables.ManualTables(results.FOLDER).filled(page), (
        "run: python benchmarks/paper.py tables"
    )


@pytest.mark.parametrize("experiment", [resnet, backbone, angles])
def test_the_rows_are_the_runs_of_the_design_and_no_others(experiment):
    runs = results.read(experiment, results.FOLDER)
    assert runs.keys() == set(experiment.trials())
    assert len(results.path_of(experiment, results.FOLDER).read_text().splitlines()) == 1 + len(
        runs
    )
    assert len({record.data for record in runs.values()}) == 1


def test_the_resnets_table_has_the_seeds_that_every_network_has(tmp_path):
    for number, trial in enumerate(resnet.trials()[:9]):
        record = resnet.Record(5, 0.1, 0.0, 90.0 + number, 1.5, "0123", "a, b")
        results.add(resnet, tmp_path, trial, record)
    row = tables.ManualTables(tmp_path).resnet().splitlines()[2]
    assert row.endswith("| 2 | 95.0 ± 2.8 | 94.0 ± 2.8 | 93.0 ± 2.8 | 92.0 ± 2.8 |")


def test_under_the_papers_protocol_a_weight_is_a_tap():
    space = ESCNN.space("C8")
    options = {"basis": "filtra", "interpolation": "bilinear"}
    layer = ESCNN.nn.R2Conv(space.type(space.trivial_repr), ESCNN.regular(space, 1), 3, **options)
    start = layer.expand_parameters()[0].detach()
    backbone.as_the_authors_have_it(layer)
    kernel = layer.expand_parameters()[0]
    torch.testing.assert_close(kernel, start)
    (weights,) = (parameter for parameter in layer.parameters() if parameter.requires_grad)
    torch.testing.assert_close(kernel[0].flatten().sort().values, weights.sort().values)


@pytest.mark.slow
@pytest.mark.parametrize(
    "experiment, trial",
    [
        (resnet, resnet.Trial("orientation", "harmonic", 1)),
        (backbone, backbone.Trial("orientation", "C8", 3, "filtra-bilinear", "paper", 64, 0.001)),
        (angles, angles.Trial("residual", "C4", angles.SMOOTH, True, images=32)),
        (angles, angles.Trial("Gaussian pool", "C4", angles.SMOOTH, True, "corner", images=32)),
    ],
)
def test_a_run_is_stored(experiment, trial, tmp_path):
    record = experiment.train(trial, load(None, 64, 16))
    assert record.training_loss > 0
    results.add(experiment, tmp_path, trial, record)
    assert results.read(experiment, tmp_path) == {trial: record}


def test_a_new_folder_keeps_a_divergence_and_names_a_damaged_row(tmp_path):
    trial, folder = resnet.Trial("orientation", "plain", 1), tmp_path / "new"
    record = resnet.Record(5, math.nan, math.nan, math.nan, 1.5, "0123", "a, b")
    results.add(resnet, folder, trial, record)
    assert repr(results.read(resnet, folder)[trial]) == repr(record)
    with (folder / "resnet.csv").open("a") as file:
        file.write("orientation,plain,1,1,5,0.")
    with pytest.raises(ValueError, match="line 3 of .*resnet.csv is damaged"):
        results.read(resnet, folder)
