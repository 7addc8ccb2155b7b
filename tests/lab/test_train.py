"""`filtra train`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import BASES, is_a_picture, results
from support import python

import filtra_escnn
from filtra_escnn._lab.models import ARCHITECTURES, Network
from filtra_escnn._lab.parts import equivariant_parts
from filtra_escnn._lab.train import experiment
from filtra_escnn._lab.train.built_in import RESNET_RUN, BuiltIn
from filtra_escnn._lab.train.data import load

TRAIN = "train --data bars.npz --architecture small --width 0.5 --kernel-size 3 --out out"


@pytest.mark.parametrize("group", ["C8", "D4"])
def test_orientation_is_learned(filtra, undrawn, group):
    line = f"{TRAIN} --task orientation --group {group} --basis filtra --epochs 12 --batch-size 16"
    status, printed = filtra(line)
    assert status == 0 and "angle error" in printed
    assert results()["bases"]["filtra"]["mean"] < 10


@pytest.mark.slow
def test_classification_with_every_basis(filtra):
    status, printed = filtra(f"{TRAIN} --epochs 6 --batch-size 16 --seeds 2")
    assert status == 0 and "test accuracy, %" in printed and "build time" in printed
    saved = results()["bases"]
    assert list(saved) == [*BASES, "plain"]
    for base in saved.values():
        scores = [run["test"] for run in base["runs"]]
        assert base["mean"] == pytest.approx(np.mean(scores)) and base["mean"] > 90
        assert base["deviation"] == pytest.approx(np.std(scores, ddof=1))
    assert is_a_picture("out/curves.png") and is_a_picture("out/filters.png")


def test_an_interrupted_comparison_resumes(filtra, undrawn, monkeypatch):
    line = f"{TRAIN} --basis filtra --epochs 3 --seeds 2 --learning-rate 1e-9 --learning-rate 0.01"
    line += " --task orientation"
    train, started = experiment.train, []

    def interrupted(run, *rest):
        started.append((run.learning_rate, run.seed))
        if len(started) == 2:
            raise KeyboardInterrupt
        return train(run, *rest)

    monkeypatch.setattr(experiment, "train", interrupted)
    assert filtra(line)[0] != 0
    assert filtra(line)[0] == 0
    assert started == [(1e-9, 0), (0.01, 0), (0.01, 0), (0.01, 1)]
    filtra(line + " --train-size 50")  # Other data: nothing may be reused.
    assert len(started) == 7


@pytest.mark.parametrize(
    "options",
    ["", "--architecture small", "--task orientation --architecture small"],
)
def test_a_network_that_diverged_has_no_score(filtra, undrawn, options):
    line = f"train --data ramp.npz --width 0.0625 --out out --basis filtra {options}"
    line += " --epochs 2 --batch-size 8 --learning-rate 1e12"
    status, printed = filtra(line)
    assert status == 0 and "diverged" in printed and results()["bases"]["filtra"]["mean"] is None
    filtra(line + " --learning-rate 1e-9")
    assert results()["bases"]["filtra"]["learning_rate"] == 1e-9


def test_the_channels_can_be_named(filtra, undrawn):
    np.savez("cube.npz", images=np.random.rand(40, 8, 10, 5), labels=np.arange(40) % 2)
    line = "train --data cube.npz --basis plain --epochs 1 --width 0.0625 --out out"
    assert "--channels last" in filtra(line)[0]
    assert filtra(f"{line} --channels last")[0] == 0


def test_equal_weights(filtra, undrawn):
    bases = "--basis harmonic --basis filtra-full --basis filtra-smooth --basis plain"
    filtra(f"{TRAIN} --width 2 --epochs 1 --train-size 4 --match weights {bases}")
    target, *others = (base["weights"] for base in results()["bases"].values())
    assert others == pytest.approx([target] * 3, rel=0.08)


@pytest.mark.parametrize("task", ["classification", "orientation"])
def test_the_resnet_learns(filtra, undrawn, task):
    line = f"train --data bars.npz --architecture resnet --task {task} --width 0.125 --out out"
    assert filtra(f"{line} --basis filtra-smooth --epochs 8 --batch-size 16")[0] == 0
    score, settings = results()["bases"]["filtra-smooth"]["mean"], results()["settings"]
    assert score > 90 if task == "classification" else score < 10
    assert settings["weight_decay"] == RESNET_RUN.weight_decay
    assert "--kernel-size 5" in filtra(f"{line} --kernel-size 5")[0]


@pytest.mark.parametrize("group", ["C6", "D4"])
def test_the_plain_resnet_is_an_ordinary_one_of_equal_channels(filtra, group):
    run = replace(RESNET_RUN, architecture="resnet", group=group, kernel_size=3, width=0.125)
    build, filters = BuiltIn(load(Path("bars.npz"))), {}
    for name in "filtra", "plain":
        model = build(replace(run, contender=name, match="channels", task="orientation"))
        layers = [layer for layer in model.modules() if hasattr(layer, "expand_parameters")]
        filters[name] = [layer.expand_parameters()[0] for layer in layers]
    assert [f.shape for f in filters["plain"]] == [f.shape for f in filters["filtra"]]
    for layer, kernel in zip(layers, filters["plain"], strict=True):
        torch.testing.assert_close(layer.weights.sort()[0], kernel.flatten().sort()[0])


def test_colour_images_get_the_wide_resnet(filtra, undrawn):
    np.savez("colour.npz", images=np.random.rand(40, 8, 10, 3), labels=np.arange(40) % 2)
    filtra("train --data colour.npz --group D4 --width 0.0625 --epochs 1 --basis filtra --out out")
    assert results()["settings"]["architecture"] == "wide-resnet"


@pytest.mark.slow
def test_torchrun_gives_the_results_of_one_process(filtra, undrawn, torchrun, tmp_path):
    line = f"{TRAIN} --task orientation --basis filtra --basis plain --epochs 1 --seeds 2"
    filtra(line)
    printed = python(*torchrun, "filtra_escnn", *line.split(), "--out", "two", cwd=tmp_path)
    assert printed.count("angle error") == 1
    for name, base in results()["bases"].items():
        assert results("two")["bases"][name]["mean"] == pytest.approx(base["mean"], rel=1e-2)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("classes", [3, None])
def test_the_networks_are_exact_on_the_grid(architecture, classes):
    parts = equivariant_parts("D4")
    with filtra_escnn.use_basis("filtra"):
        model = Network(parts, architecture, 1, classes, 0.125, 3).double()
    out_type = "invariant" if classes else parts.vector
    filtra_escnn.assert_equivariant(model, out_type=out_type, size=25, samples=2, on_grid=1e-12)
