"""`filtra train --model` and `compare_training`."""

import json
import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import BASES, results
from PIL import Image
from scipy import stats
from support import ESCNN

import filtra_escnn
from filtra_escnn._lab.train import experiment, poses
from filtra_escnn._lab.train.data import load

pytestmark = pytest.mark.usefixtures("undrawn")
MINE = "train --model mine:Classifier --out out --epochs 1"
TWO = "--basis harmonic --basis filtra-full"


@pytest.mark.slow
def test_a_users_classifier_on_a_folder_of_pictures(filtra):
    bars = np.load("bars.npz")
    for number, (image, label) in enumerate(zip(bars["images"][:80], bars["labels"], strict=False)):
        Path(f"pictures/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(200 * image[:, 1:])).save(f"pictures/{label}/{number}.png")
    line = f"{MINE} --data pictures/ --seeds 2 --epochs 5 --batch-size 11 --learning-rate 0.1"
    status, printed = filtra(line)  # 56 training images leave a lone one for the last batch.
    saved = results()
    assert status == 0 and list(saved["bases"]) == BASES
    assert all(base["mean"] > 90 for base in saved["bases"].values())
    assert saved["bases"]["harmonic"]["weights"] < saved["bases"]["filtra"]["weights"]
    assert {x.shape[1:] for _, x in sys.modules["mine"].SEEN} == {(1, 9, 8)}
    assert " ".join(printed.split()).endswith(saved["verdict"])
    assert saved["verdict"].startswith("Against harmonic")
    assert {name: sum(counts) for name, counts in saved["classes"].items()} == {"0": 40, "1": 40}
    assert "'0' {}/{}/{}, '1' {}/{}/{}".format(*sum(saved["classes"].values(), [])) in printed


def test_the_report_gives_the_paired_interval(filtra):
    printed = filtra(f"{MINE} {TWO} --data bars.npz --seeds 3 --task orientation")[1]
    harmonic, full = ([r["test"] for r in b["runs"]] for b in results()["bases"].values())
    low, high = stats.ttest_rel(full, harmonic).confidence_interval()
    assert f"({low:+.1f} to {high:+.1f})" in printed


@pytest.mark.parametrize("rotate", ["both", "train", "test", "none", None])
@pytest.mark.slow
def test_every_basis_sees_the_same_images_and_only_those_asked_for_are_rotated(filtra, rotate):
    filtra(f"{MINE} {TWO} --data ramp.npz" + (f" --rotate {rotate}" if rotate else ""))
    seen = [entry for entry in sys.modules["mine"].SEEN if len(entry[1]) > 4]
    (_, trained), (_, tested), *again = seen
    assert all(torch.equal(a[1], b[1]) for a, b in zip(seen[:2], again, strict=True))
    data = load(Path("ramp.npz"), centre_strides=False)
    originals = (torch.cat([data.train.pixels, data.test.pixels]) - data.mean) / data.deviation
    for split, images in ("train", trained), ("test", tested):
        nearest = torch.cdist(images.flatten(1), originals.flatten(1)).amin(dim=1)
        assert (nearest.median() > 1) if rotate in (split, "both") else (nearest.max() < 0.02)


def test_an_oblong_is_rotated_and_not_sheared(tmp_path):
    images = np.zeros((40, 9, 21))
    images[:, 4, 13] = 1
    np.savez(tmp_path / "dot.npz", images=images, labels=np.arange(40) % 2)
    data = load(tmp_path, centre_strides=False)
    quarter_turn = torch.tensor([[[0.0, -1, 0], [1, 0, 0]]])
    turned = poses.posed(data, data.train.pixels[:1], quarter_turn, disk=False)[0, 0]
    assert (turned * data.deviation + data.mean)[1, 10] == pytest.approx(1, abs=1e-5)


def test_a_size_and_the_models_channels_are_used(filtra):
    filtra("train --model mine:colour --data ramp.npz --size 7x12 --basis filtra --epochs 1")
    assert {x.shape[1:] for _, x in sys.modules["mine"].SEEN} == {(3, 7, 12)}


CONFIGURED = """
import json, os, pathlib
DEFAULTS = {"slope": 0.1, "dropout": 0.1, "gain": 1, "branch": 1, "gradient": 1, "eval": 1}

class Configured(Classifier):
    def __init__(self):
        super().__init__()
        written = json.loads(os.environ.get("CONFIG") or pathlib.Path("config.json").read_text())
        self.config = DEFAULTS | written
        self.head[1].weight.data *= self.config["gain"]
        self.gate = torch.nn.Parameter(torch.zeros(1))

    def forward(self, x):
        config, F = self.config, torch.nn.functional
        x = F.dropout(F.leaky_relu(x, config["slope"]), config["dropout"], self.training)
        y = super().forward(x + self.gate**2 * x.roll(config["branch"], 2))
        y = config["gradient"] * y + (1 - config["gradient"]) * y.detach()
        return y if self.training else y * config["eval"]
"""


@pytest.fixture
def trains(filtra, monkeypatch):
    """Runs the command on a model that reads a file, and says how many runs it trained."""
    train, started = experiment.train, []
    monkeypatch.setattr(experiment, "train", lambda *a: started.append(a) or train(*a))
    Path("mine.py").write_text(Path("mine.py").read_text() + CONFIGURED)

    def trains(config, options=""):
        started.clear()
        Path("config.json").write_text(json.dumps(config))
        line = "train --model mine:Configured --data ramp.npz --basis filtra --epochs 1 --out out"
        assert filtra(f"{line} {options}")[0] == 0
        return len(started)

    return trains


@pytest.mark.parametrize(
    "change",
    [{"slope": 0.11}, {"dropout": 0.2}, {"gain": 2}, {"branch": 2}, {"gradient": 2}, {"eval": 2}],
    ids=str,
)
def test_a_model_whose_configuration_changed_is_trained_anew(trains, change):
    assert [trains({}), trains({}), trains(change), trains(change), trains({})] == [1, 0, 1, 0, 0]
    assert len(results()["outdated"]) == 1 and "left out" in results()["notes"][0]


def test_runs_resume_while_the_model_and_the_options_are_the_same(trains, monkeypatch):
    assert [trains({}), trains({}, "--rotate test"), trains({}, "--size 9")] == [1, 1, 1]
    assert trains({"slope": 0.1 + 1e-7}) == 0, "rounding is no change"
    assert trains({}, "--basis harmonic --seeds 2") == 3
    monkeypatch.setenv("CONFIG", '{"slope": 0.5}')
    assert trains({}) == 1


@pytest.mark.parametrize(
    "scores,verdict",
    [
        ([12.5, 87.5], "Nothing can be compared, since every run is no better than {}."),
        ([87.5, 100], "Some runs are no better than {}: 1 of 1 in harmonic. One seed cannot"),
        ([90, 100], "One seed cannot"),
    ],
)
def test_a_run_that_has_learnt_nothing_is_named(filtra, monkeypatch, scores, verdict):
    images, labels = np.load("ramp.npz")["images"], np.arange(40) < 35
    np.savez("skewed.npz", x=images, y=labels, x_test=images, y_test=labels)
    train, scores = experiment.train, iter(scores)
    monkeypatch.setattr(experiment, "train", lambda *a: train(*a) | {"test": next(scores)})
    printed = filtra(f"{MINE} {TWO} --data skewed.npz")[1]
    guessing = "always answering the commonest class, which scores 87.5%"
    assert printed.splitlines()[-1].startswith(verdict.format(guessing))


def layer(space="C8", **options):
    space = ESCNN.space(space)
    return ESCNN.nn.R2Conv(ESCNN.scalars(space), ESCNN.regular(space, 1), 3, **options)


def test_a_users_training_is_paired_and_leaves_the_generators_alone(tmp_path):
    draws = []

    def train(model):
        draws.append((torch.rand(1).item(), np.random.rand(), random.random()))
        return torch.tensor(model.weights.numel() + sum(draws[-1]) + len(draws) % 3 / 100)

    states = torch.get_rng_state(), np.random.get_state()[1], random.getstate()
    comparison = filtra_escnn.compare_training(
        layer, train, higher_is_better=False, seeds=3, bases=BASES[:2], out=tmp_path
    )
    assert draws[::2] == draws[1::2] and len(set(draws)) == 3
    assert torch.equal(states[0], torch.get_rng_state()) and states[2] == random.getstate()
    assert np.array_equal(states[1], np.random.get_state()[1])
    assert results(tmp_path)["differences"]["filtra"]["mean"] == pytest.approx(3, abs=0.02)
    assert str(comparison).endswith("Against harmonic, filtra is worse.")


def test_finished_seeds_are_saved_when_training_fails(tmp_path):
    scores = iter([1, 2, 3, float("nan"), 5])
    with pytest.raises(StopIteration):
        filtra_escnn.compare_training(
            layer, lambda _: next(scores), higher_is_better=True, bases=BASES[:2], out=tmp_path
        )
    saved = results(tmp_path)
    assert [base["scores"] for base in saved["bases"].values()] == [[1, 3], [2, None]]
    assert "filtra diverged" in saved["verdict"]


def test_bases_that_cannot_build_the_model_are_left_out_unless_they_are_named():
    def compared(**options):
        return filtra_escnn.compare_training(
            lambda: layer(interpolation="bicubic"), lambda _: 1, higher_is_better=True, **options
        )

    assert list(compared(seeds=1).results["bases"]) == ["filtra", "filtra-full", "filtra-bilinear"]
    with pytest.raises(ValueError, match="in the basis harmonic.*bicubic"):
        compared(bases=BASES)


ONE_LAYER = layer(basis="filtra")


@pytest.mark.parametrize(
    "change,cause",
    [
        ({"build": ONE_LAYER}, "use a function that returns the model"),
        ({"build": lambda: ONE_LAYER}, "the same layers each time"),
        ({"build": lambda: torch.nn.Linear(1, 1)}, "no R2Conv"),
        ({"train": lambda model: None}, "train returns a NoneType"),
        ({"train": lambda model: torch.ones(2)}, "return one number"),
        ({"bases": "filtra"}, "not a list of bases"),
        ({"bases": ["plain"]}, "'filtra-smooth'"),
        ({"seeds": 0}, "seeds=0"),
        ({"higher_is_better": "no"}, "use True or False"),
    ],
)
def test_bad_arguments_are_named(change, cause):
    arguments = {"build": layer, "train": lambda model: 1, "higher_is_better": True}
    with pytest.raises((TypeError, ValueError), match=cause):
        filtra_escnn.compare_training(**arguments | change)


def test_isotropic_runs_are_other_runs_and_resume(filtra):
    line, losses = f"{MINE} --basis harmonic --data ramp.npz", []
    for option in "", "--isotropic", "--isotropic":
        status, printed = filtra(f"{line} {option}")
        assert status == 0 and (", isotropic" in " ".join(printed.split())) == bool(option)
        losses.append(results()["bases"]["harmonic"]["runs"][0]["training_loss"])
    assert losses[0] != losses[1] == losses[2] and len(list(Path("out/runs").iterdir())) == 2
