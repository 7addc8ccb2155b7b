"""`filtra compare` and `filtra_escnn.compare`."""

import copy
import itertools
import os
from pathlib import Path

import pytest
import torch
from commands import BASES, is_a_picture, results
from support import ESCNN

import filtra_escnn
from filtra_escnn._conv import fastest
from filtra_escnn._lab.compare.arguments import examples_on
from filtra_escnn._lab.compare.columns import first_calls
from filtra_escnn._lab.compare.display import pictures
from filtra_escnn._lab.timing import peak_bytes

pytestmark = pytest.mark.usefixtures("quick_compare")


@pytest.mark.slow
def test_compare_on_the_backbone(filtra, every_basis):
    status, printed = filtra("compare --width 0.0625 --input 1,1,17,17 --rounds 2 --out out")
    assert status == 0
    for label in "weights", "first build", "expansion", "training step", "inference", "peak memory":
        assert label in printed and label in Path("out/results.md").read_text()
    saved = results()
    assert saved["environment"]["versions"]["torch"] == torch.__version__
    assert list(saved["bases"]) == BASES and saved["notes"] == []
    harmonic, ours, full, smooth, bilinear = saved["bases"].values()
    assert ours["weights"] == bilinear["weights"] < full["weights"]
    assert harmonic["weights"] < smooth["weights"] < full["weights"]
    assert ours["checkpoint_bytes"]["eval"] < harmonic["checkpoint_bytes"]["eval"]
    assert harmonic["checkpoint_bytes"]["train"] < harmonic["checkpoint_bytes"]["eval"]
    assert all(base["error"]["on_grid"] < 1e-5 for base in saved["bases"].values())
    assert ours["layers"]["0"]["error"]["off_grid"] < bilinear["layers"]["0"]["error"]["off_grid"]
    assert "too small" in ours["layers"]["0"]["reason"]
    assert all(is_a_picture(f"out/{name}.png") for name in ("errors", "filters", "layers"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(off centre|ignoring sigma)")
def test_compare_on_a_model_whose_types_are_unknown(filtra):
    status, printed = filtra("compare --model mine:build --input 2,1,16,16 --rounds 1 --out out")
    assert status == 0 and "cannot be known" in printed and "a|$b" in printed
    assert r"a\|\$b" in Path("out/results.md").read_text()
    ours = results()["bases"]["filtra"]
    assert ours["error"] is None and ours["layers"]["a|$b"]["error"]["on_grid"] > 0.5
    assert "--invariant" in printed and "the worst layer has an error" in results()["verdict"]

    filtra("compare --model ./mine.py:build --input 2,1,17,17 --rounds 1 --out out --invariant")
    assert results()["bases"]["filtra"]["error"]["on_grid"] < 1e-5


def test_compare_from_python_shows_the_algorithm_and_leaves_the_seed_alone(monkeypatch):
    times = itertools.count()  # Later candidates are slower in training, and quicker in inference.
    sign = {True: 1, False: -1}
    monkeypatch.setattr(
        fastest, "_seconds", lambda *_: 1e6 + sign[torch.is_grad_enabled()] * next(times)
    )
    fields = ESCNN.regular(ESCNN.space("D4"), 16)
    state = torch.get_rng_state()
    comparison = filtra_escnn.compare(
        lambda: ESCNN.nn.R2Conv(fields, fields, 3), (8, 128, 14, 14), device="cpu", rounds=1
    )
    assert torch.equal(torch.get_rng_state(), state)
    for base in comparison.results["bases"].values():
        assert base["layers"]["layer"]["algorithm"] == "fourier"
        assert base["layers"]["layer"]["fastest"] == {"training": "dense", "inference": "fourier"}
    assert "'fastest' would run" in str(comparison) and "dense / fourier" in str(comparison)


class Net(torch.nn.Module):
    """A convolution and batch normalisation on plain tensors, whose output is invariant."""

    def __init__(self):
        super().__init__()
        self.body = self.layers()

    def layers(self):
        space = ESCNN.space("C4")
        conv = ESCNN.nn.R2Conv(ESCNN.scalars(space), ESCNN.regular(space, 1), 3, padding=1)
        return ESCNN.nn.SequentialModule(conv, ESCNN.nn.InnerBatchNorm(conv.out_type))

    def features(self, x):
        return self.body(self.body.in_type(x)).tensor

    def forward(self, x):
        return self.features(x).square().mean(dim=(1, 2, 3))


def compared(build, **options):
    return filtra_escnn.compare(build, (2, 1, 9, 9), rounds=1, **options).results


def test_compare_on_a_model_whose_train_returns_none():
    modes = set()

    class Forgetful(Net):
        def train(self, mode=True):
            super().train(mode)

        def forward(self, x):
            modes.add((self.training, torch.is_grad_enabled()))
            return super().forward(x)

    saved = compared(Forgetful, invariant=True)
    assert all(base["error"]["on_grid"] < 1e-5 for base in saved["bases"].values())
    assert (True, True) in modes and (False, True) not in modes


@pytest.mark.parametrize("invariant", [True, False])
def test_every_output_that_should_be_invariant_is_measured(invariant):
    class Several(Net):
        def forward(self, x):
            last = super().forward(x) if invariant else self.features(x)[:, :, 0, 0]
            return super().forward(x), {"none": None, "last": last}

    saved = compared(Several, invariant=True)
    error = saved["bases"]["filtra"]["error"]["on_grid"]
    assert saved["notes"] == [] and (error < 1e-5 if invariant else error > 0.1)


def test_an_error_that_cannot_be_measured_gives_its_own_cause():
    class Tokens(Net):
        def forward(self, x):
            return self.features(x).flatten(2)

    (note,) = compared(Tokens, invariant=True)["notes"]
    assert "is of shape (8, 4, 81)" in note and "--invariant" not in note


def test_layers_that_the_first_call_builds_are_switched():
    class Lazy(Net):
        def __init__(self):
            torch.nn.Module.__init__(self)
            self.body = self.training_head = None

        def forward(self, x):
            self.body = self.body or self.layers()
            if not self.training:
                return super().forward(x)
            self.training_head = self.training_head or Net()
            return super().forward(x) + self.training_head(x)

    lazy, eager = compared(Lazy, invariant=True), compared(Net)
    weights = {name: base["weights"] / 2 for name, base in lazy["bases"].items()}
    assert weights == {name: base["weights"] for name, base in eager["bases"].items()}
    assert weights["harmonic"] != weights["filtra"]
    (note,) = lazy["notes"]
    assert "first call builds: body.0, training_head.body.0" in note


@pytest.mark.parametrize("call", [lambda m, x: m.forward(x), lambda m, x: m(input=x)])
def test_a_layer_is_seen_however_it_is_called(call):
    class Direct(Net):
        def features(self, x):
            return call(self.body[0], self.body.in_type(x)).tensor

    base = compared(Direct, invariant=True)["bases"]["filtra"]
    assert base["layers"]["body.0"]["input_shape"] == [2, 1, 9, 9]
    assert base["error"]["on_grid"] < 1e-5
    assert all(seconds["R2Conv"] > 0 for seconds in base["module_seconds"].values())


def test_progress_comes_before_the_work_even_without_a_terminal(capsys):
    heard = []
    compared(lambda: heard.append(capsys.readouterr().err) or Net())
    assert heard[:2] == ["Trying the model\n", "Building the model in harmonic\n"]
    printed = capsys.readouterr()
    for line in "Equivariance: filtra, 2 of", "Layer: body.0, 1 of 1", "Inference: round 1 of 1":
        assert line in printed.err and not printed.out


def test_a_constant_output_is_not_called_exact():
    class Constant(Net):
        def forward(self, x):
            return 0 * super().forward(x) + 1

    saved = compared(Constant, invariant=True)
    assert saved["bases"]["filtra"]["error"] is None and "proves nothing" in saved["notes"][0]


def test_a_layer_that_is_built_once_for_every_column_is_named():
    model = Net()
    (note,) = compared(lambda: model, invariant=True)["notes"]
    assert note.endswith("basis that is shown: body.0.")


@pytest.mark.parametrize("mirror", [False, True])
def test_compare_over_a_continuous_group(host, mirror, tmp_path, every_basis):
    space = (host.dihedral if mirror else host.rotations)(-1, maximum_frequency=2)
    vectors = host.nn.FieldType(space, [space.irrep(1, 1) if mirror else space.irrep(1)] * 2)
    saved = compared(lambda: host.nn.R2Conv(host.scalars(space), vectors, 5))
    assert list(saved["bases"]) == ["harmonic", "filtra-smooth"]
    harmonic, smooth = (base["error"] for base in saved["bases"].values())
    assert smooth["on_grid"] < 1e-5 and 0 < smooth["off_grid"] < harmonic["off_grid"]
    (note,) = saved["notes"]
    pictures(saved)["errors"].savefig(tmp_path / "errors.png")
    assert "O(2), so the others" in note and is_a_picture(tmp_path / "errors.png")


def test_bases_that_cannot_build_the_model_are_left_out(every_basis):
    space = ESCNN.space("C8")
    ends = ESCNN.scalars(space), ESCNN.regular(space, 1)
    saved = compared(lambda: ESCNN.nn.R2Conv(*ends, 3, interpolation="bicubic"))
    assert list(saved["bases"]) == ["filtra", "filtra-full", "filtra-bilinear"]
    assert all("interpolation='bicubic'" in note for note in saved["notes"][:2])


def test_the_first_calls_leave_a_model_fresh():
    model = Net().train()
    before = copy.deepcopy(model.state_dict())
    arguments = examples_on(torch.device("cpu"), torch.randn(2, 1, 9, 9))
    assert first_calls(model, "harmonic", arguments, [])["body.0"].shape == (2, 1, 9, 9)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_peak_memory_counts_what_is_held_at_once():
    def call():
        for _ in range(3):
            kept = [torch.empty(250_000), torch.empty(250_000)]
            del kept

    assert peak_bytes(call, torch.device("cpu")) == 2_000_000


def test_an_input_whose_features_would_not_fit_is_refused_before_they_are_made(filtra, monkeypatch):
    sysconf, machine = os.sysconf, {"SC_PHYS_PAGES": 10**6, "SC_PAGE_SIZE": 1000}
    monkeypatch.setattr(os, "sysconf", lambda name: machine.get(name) or sysconf(name))
    messages = []
    line = "compare --model mine:build --input 8,1,2500,2500 --device cpu"
    peak = peak_bytes(lambda: messages.append(filtra(line)[0]), torch.device("cpu"))
    assert "more than the 1 GB" in messages[0] and peak < 0.3e9


def test_every_column_is_isotropic_on_request(filtra, monkeypatch):
    seen, call = [], ESCNN.nn.R2Conv.forward
    monkeypatch.setattr(
        ESCNN.nn.R2Conv, "forward", lambda layer, x: seen.append(layer.isotropic) or call(layer, x)
    )
    Path("one.py").write_text(
        "from support import ESCNN\nbuild = lambda: ESCNN.nn.R2Conv(*[ESCNN.mixed()] * 2, 3)"
    )
    status, printed = filtra("compare --model one:build --input 2,11,7,7 --rounds 1 --isotropic")
    assert status == 0 and "isotropic=True" in printed
    assert seen and all(seen)
