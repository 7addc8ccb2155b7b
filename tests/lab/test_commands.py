"""`filtra compare` and `filtra train`."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import E2CNN, ESCNN, python

import filtra_escnn
from filtra_escnn._lab import cli
from filtra_escnn._lab.models import ARCHITECTURES, Network
from filtra_escnn._lab.parts import equivariant_parts
from filtra_escnn._lab.timing import peak_bytes
from filtra_escnn._lab.train import experiment

BASES = ["harmonic", "filtra", "filtra-full", "filtra-bilinear"]
FORMAT_1 = Path(__file__).parents[1] / "format_1" / "runs"
FORMAT_2 = Path(__file__).parent / "runs_in_format_2"
MINE = """
import torch
from e2cnn import gspaces, nn

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        space = gspaces.Rot2dOnR2(8)
        self.image = nn.FieldType(space, [space.trivial_repr])
        fields = nn.FieldType(space, [space.regular_repr] * 2)
        self.add_module("a|$b", nn.R2Conv(self.image, fields, 3, padding=1, stride=2, sigma=0.6))

    def forward(self, x):
        y = getattr(self, "a|$b")(nn.GeometricTensor(x, self.image)).tensor
        return y.square().mean(dim=(1, 2, 3))[:, None]

def build():
    return Net()

def plain():
    return torch.nn.Conv2d(1, 1, 1)

def broken():
    raise KeyError("depth")
"""


@pytest.fixture
def filtra(tmp_path, monkeypatch, capsys):
    """Runs the command beside mine.py and two data sets: its exit status, and its output."""
    (tmp_path / "mine.py").write_text(MINE)
    labels = np.arange(200) % 2
    images = np.random.rand(200, 9, 9) / 10
    images[:, :5, 4] += 1  # A needle that points up, and is thick in the second class.
    images[labels == 1, :5, 3:6] = 1
    np.savez(tmp_path / "bars.npz", images=images, labels=labels)
    ramp = np.arange(40 * 81).reshape(40, 9, 9) % 17
    np.savez(tmp_path / "ramp.npz", images=ramp, labels=np.arange(40) % 2)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def filtra(line):
        monkeypatch.setattr(sys, "argv", ["filtra", *line.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, capsys.readouterr().out

    yield filtra
    sys.modules.pop("mine", None)


def results(folder="out"):
    return json.loads(Path(folder, "results.json").read_text())


def is_a_picture(path):
    return np.asarray(Image.open(path)).std() > 10


def test_compare_on_the_backbone(filtra):
    status, printed = filtra("compare --width 0.0625 --input 1,1,17,17 --rounds 2 --out out")
    assert status == 0
    for label in "weights", "first build", "expansion", "training step", "inference", "peak memory":
        assert label in printed and label in Path("out/results.md").read_text()
    saved = results()
    assert saved["environment"]["versions"]["torch"] == torch.__version__
    assert list(saved["bases"]) == BASES and saved["notes"] == []
    harmonic, ours, full, bilinear = saved["bases"].values()
    assert ours["weights"] == bilinear["weights"] < full["weights"]
    assert ours["checkpoint_bytes"]["eval"] < harmonic["checkpoint_bytes"]["eval"]
    assert all(base["error"]["on_grid"] < 1e-5 for base in saved["bases"].values())
    assert ours["layers"]["0"]["error"]["off_grid"] < bilinear["layers"]["0"]["error"]["off_grid"]
    assert ours["layers"]["0"]["reason"] == "not all of its fields are regular"
    assert all(is_a_picture(f"out/{name}.png") for name in ("errors", "filters", "layers"))


def test_compare_on_a_model_whose_types_are_unknown(filtra):
    status, printed = filtra("compare --model mine:build --input 2,1,16,16 --rounds 1 --out out")
    assert status == 0 and "cannot be known" in printed and "a|$b" in printed
    assert r"a\|\$b" in Path("out/results.md").read_text()
    ours = results()["bases"]["filtra"]
    assert ours["error"] is None and ours["layers"]["a|$b"]["error"]["on_grid"] > 0.5

    filtra("compare --model ./mine.py:build --input 2,1,17,17 --rounds 1 --out out --invariant")
    assert results()["bases"]["filtra"]["error"]["on_grid"] < 1e-5


def test_compare_from_python_shows_the_algorithm_and_leaves_the_seed_alone():
    fields = ESCNN.regular(ESCNN.space("D4"), 16)
    state = torch.get_rng_state()
    comparison = filtra_escnn.compare(
        lambda: ESCNN.nn.R2Conv(fields, fields, 3), (8, 128, 14, 14), device="cpu", rounds=1
    )
    assert torch.equal(torch.get_rng_state(), state)
    for base in comparison.results["bases"].values():
        assert base["layers"]["layer"]["algorithm"] == "fourier"
    assert "fourier" in str(comparison)


def test_compare_goes_on_when_the_host_cannot_build_its_own_basis():
    space = E2CNN.space("C4")
    ends = E2CNN.scalars(space), E2CNN.regular(space, 1)
    saved = filtra_escnn.compare(lambda: E2CNN.nn.R2Conv(*ends, 1), (1, 1, 5, 5), rounds=1).results
    assert list(saved["bases"]) == BASES[1:] and "cannot build" in saved["notes"][0]


def test_peak_memory_counts_what_is_held_at_once():
    def call():
        for _ in range(3):
            kept = [torch.empty(250_000), torch.empty(250_000)]
            del kept

    assert peak_bytes(call, torch.device("cpu")) == 2_000_000


@pytest.mark.parametrize(
    "line,cause",
    [
        ("compare --model mine", "MODULE:FUNCTION"),
        ("compare --model yours:build", "No module named 'yours'"),
        ("compare --model mine:make", "no function 'make'"),
        ("compare --model mine:broken", "KeyError: 'depth'"),
        ("compare --model mine:plain", "no R2Conv"),
        ("compare --model mine:build --input 1,3,9,9", "takes 1 channels"),
        ("compare --input 1,9,9", "--input 1,9,9"),
        ("compare --device tpu", "device='tpu'"),
        ("compare --out mine.py", "mine.py"),
        ("train --data nowhere", "nowhere does not exist"),
        ("train --group SO2", "group='SO2'"),
        ("train --task angle", "'orientation'"),
        ("train --basis fast", "'plain'"),
        ("train --width 0", "--width 0"),
        ("train --width 1e9", "up to 64"),
        ("train --learning-rate 1e300", "up to 1e+30"),
        ("train --channels middle", "'last'"),
        ("train --kernel-size 4", "odd"),
    ],
)
def test_bad_input_gets_one_line(filtra, line, cause):
    message, printed = filtra(line)  # `sys.exit` prints a string, and exits with 1.
    assert cause in message and "\n" not in message and not printed


TRAIN = "train --data bars.npz --architecture small --width 0.5 --kernel-size 3 --out out"


@pytest.mark.parametrize("group", ["C8", "D4"])
def test_orientation_is_learned(filtra, group):
    line = f"{TRAIN} --task orientation --group {group} --basis filtra --epochs 12 --batch-size 16"
    status, printed = filtra(line)
    assert status == 0 and "angle error" in printed
    assert results()["bases"]["filtra"]["mean"] < 10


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


def test_an_interrupted_comparison_resumes(filtra, monkeypatch):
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


def test_a_run_in_format_1_whose_loss_was_not_finite_has_diverged(filtra):
    file = stored_run(FORMAT_1)
    file.write_text(json.dumps(json.loads(file.read_text()) | {"training_loss": [None]}))
    assert "diverged" in filtra(f"{RAMP} --basis filtra")[1]


@pytest.mark.parametrize(
    "damage,cause",
    [
        (lambda run: {"format": 1}, "wrong: weights, build_seconds"),
        (lambda run: run | {"format": 3}, "upgrade"),
        (lambda run: [run], "not a run"),
        (lambda run: run | {"test": "high"}, "wrong: test"),
        (lambda run: run | {"validation": []}, "wrong: validation"),
        (lambda run: run | {"filters": [1]}, "wrong: filters"),
        (lambda run: run | {"environment": {}}, "wrong: environment"),
        (lambda run: run | {"environment": {"versions": {}, "hardware": {}}}, "wrong: environment"),
        (lambda run: run | {"run": run["run"] | {"seed": 1}}, "wrong: run"),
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


@pytest.mark.parametrize(
    "options",
    ["", "--architecture small", "--task orientation --architecture small"],
)
def test_a_network_that_diverged_has_no_score(filtra, options):
    line = f"{RAMP} --basis filtra {options} --epochs 2 --batch-size 8 --learning-rate 1e12"
    status, printed = filtra(line)
    assert status == 0 and "diverged" in printed and results()["bases"]["filtra"]["mean"] is None
    filtra(line + " --learning-rate 1e-9")
    assert results()["bases"]["filtra"]["learning_rate"] == 1e-9


def test_one_folder_keeps_every_report_and_shows_only_the_latest(filtra):
    def report(folder):
        return {file.name: file.read_bytes() for file in Path(folder).iterdir() if file.is_file()}

    filtra("compare --model mine:build --input 1,1,9,9 --rounds 1 --out out")
    compared = report("out")
    filtra(f"{RAMP} --basis filtra")
    trained = report("out")
    printed = filtra(f"{RAMP} --basis plain")[1]
    assert (report("out/earlier/1"), report("out/earlier/2")) == (compared, trained)
    assert sorted(trained) == ["curves.png", "filters.png", "results.json", "results.md"]
    assert sorted(report("out")) == ["curves.png", "results.json", "results.md"]
    assert "filters" not in printed and "out/earlier" in printed


def test_the_channels_can_be_named(filtra):
    np.savez("cube.npz", images=np.random.rand(40, 8, 10, 5), labels=np.arange(40) % 2)
    line = "train --data cube.npz --basis plain --epochs 1 --width 0.0625 --out out"
    assert "--channels last" in filtra(line)[0]
    assert filtra(f"{line} --channels last")[0] == 0


def test_equal_weights(filtra):
    bases = "--basis harmonic --basis filtra-full --basis plain"
    filtra(f"{TRAIN} --width 2 --epochs 1 --train-size 4 --match weights {bases}")
    target, *others = (base["weights"] for base in results()["bases"].values())
    assert others == pytest.approx([target, target], rel=0.08)


def test_colour_images_get_the_wide_resnet(filtra):
    np.savez("colour.npz", images=np.random.rand(40, 8, 10, 3), labels=np.arange(40) % 2)
    filtra("train --data colour.npz --group D4 --width 0.0625 --epochs 1 --basis filtra --out out")
    assert results()["settings"]["architecture"] == "wide-resnet"


def test_torchrun_gives_the_results_of_one_process(filtra, torchrun, tmp_path):
    line = f"{TRAIN} --task orientation --basis filtra --basis plain --epochs 1 --seeds 2"
    filtra(line)
    printed = python(*torchrun, "-m", "filtra_escnn", *line.split(), "--out", "two", cwd=tmp_path)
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
