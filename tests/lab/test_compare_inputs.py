"""`compare` on models with several inputs: their errors, where their time goes, and the verdict."""

import math
from pathlib import Path

import pytest
import torch
from commands import results
from support import ESCNN

import filtra_escnn
from filtra_escnn._lab.compare import breakdown, comparison
from filtra_escnn._lab.compare.arguments import examples_on
from filtra_escnn._lab.compare.display import pictures
from filtra_escnn._lab.compare.errors import model_error
from filtra_escnn._lab.compare.verdict import verdict

pytestmark = pytest.mark.usefixtures("quick_compare")

CPU, nn = torch.device("cpu"), ESCNN.nn
SPACE = ESCNN.space("C8")
IMAGE, FEATURES = ESCNN.scalars(SPACE), ESCNN.regular(SPACE, 1)
ACTION = nn.FieldType(SPACE, [SPACE.irrep(1), SPACE.trivial_repr])


class Critic(torch.nn.Module):
    """From a picture, an action and an index to an invariant value. All are plain tensors."""

    def __init__(self, leak=0.0):
        super().__init__()
        self.leak, self.offsets = leak, torch.nn.Embedding(4, 1)
        self.encoder = nn.SequentialModule(nn.R2Conv(IMAGE, FEATURES, 3), nn.ReLU(FEATURES))
        joined = nn.R2Conv(FEATURES + ACTION, FEATURES, 1)
        self.head = nn.SequentialModule(joined, nn.ReLU(FEATURES), nn.GroupPooling(FEATURES))

    def forward(self, observation, action, scale=1):
        features = self.encoder(IMAGE(observation["image"].div_(2))).tensor.mean(dim=(2, 3))
        joined = torch.cat([features, action], dim=1)[:, :, None, None]
        value = self.head(self.head.in_type(joined)).tensor.flatten(1)
        return scale * value + self.offsets(observation["task"]) + self.leak * action[:, :1]


def arguments():
    return {"image": torch.randn(3, 1, 9, 9), "task": torch.tensor([0, 3, 1])}, torch.randn(3, 3), 2


def test_a_model_with_nested_inputs_of_several_ranks():
    given = arguments()
    before = given[0]["image"].clone()
    comparison = filtra_escnn.compare(Critic, examples=given, rounds=1, invariant=True)
    saved = comparison.results
    assert torch.equal(given[0]["image"], before) and saved["notes"] == []
    assert saved["settings"]["input_shapes"] == [[3, 1, 9, 9], [3], [3, 3]]
    assert all(base["error"]["on_grid"] < 1e-5 for base in saved["bases"].values())
    kinds = {"R2Conv", "ReLU", "GroupPooling", "Embedding", breakdown.BETWEEN}
    for base in saved["bases"].values():
        assert base["module_seconds"]["inference"].keys() == kinds
        assert base["module_seconds"]["training_step"].keys() == kinds | {breakdown.OPTIMISER}
    assert " ".join(str(comparison).split()).endswith(saved["verdict"])
    lines = pictures(saved)["errors"].axes[0].lines
    assert {line.get_linestyle() for line in lines} == {"None"}
    assert sorted(lines[0].get_xdata()) == [*range(45, 360, 45)]


def test_a_vector_input_is_rotated_too():
    assert model_error(Critic(leak=1.0), examples_on(CPU, arguments()), True, [])["on_grid"] > 0.1


class Pair(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.R2Conv(IMAGE, ACTION, 3), nn.R2Conv(ACTION, ACTION, 3)

    def forward(self, a, b):
        return self.first(a) + self.second(b)


@pytest.mark.parametrize("typed", [False, True])
def test_the_types_of_geometric_inputs_are_found(typed):
    a, b = torch.randn(2, 1, 9, 9), torch.randn(2, 3, 9, 9)
    examples = examples_on(CPU, (IMAGE(a), ACTION(b)) if typed else (a, b))
    assert model_error(Pair(), examples, False, [])["on_grid"] < 1e-5


def test_a_classifier_needs_no_hint():
    class Classifier(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.SequentialModule(
                nn.R2Conv(IMAGE, FEATURES, 3), nn.GroupPooling(FEATURES)
            )
            self.head = torch.nn.Linear(1, 5)

        def forward(self, x):
            return self.head(self.body(IMAGE(x / 255)).tensor.amax(dim=(2, 3)))

    pictures = torch.zeros(2, 1, 9, 9, dtype=torch.uint8)
    assert model_error(Classifier(), examples_on(CPU, pictures), False, [])["on_grid"] < 1e-5


def test_a_type_that_nothing_shows_is_not_guessed():
    class Scaled(Critic):
        def forward(self, observation, action, scale):
            return super().forward(observation, scale * action)

    notes = []
    assert model_error(Scaled(), examples_on(CPU, arguments()), True, notes) is None
    assert "type of the input of shape (3, 3); give the model an in_type" in notes[0]
    model = Scaled()
    model.in_type = [IMAGE, ACTION]
    assert model_error(model, examples_on(CPU, arguments()), True, [])["on_grid"] < 1e-5


VIDEO = """
class Video(Classifier):
    def forward(self, clips, weights):
        return super().forward(clips.flatten(0, 1)) * weights.mean()

def examples():
    return torch.ones(2, 3, 1, 5, 5), torch.ones(4)
"""


@pytest.mark.parametrize("given", ["--input 2,3,1,5,5 --input 4", "--examples mine:examples"])
def test_the_command_takes_several_inputs(filtra, given, monkeypatch):
    monkeypatch.setattr(comparison, "pictures", lambda results: {})
    Path("mine.py").write_text(Path("mine.py").read_text() + VIDEO)
    status, printed = filtra(f"compare --model mine:Video {given} --rounds 1 --out out")
    assert status == 0 and "Where the time goes" in printed
    assert results()["bases"]["filtra"]["layers"]["body.0"]["input_shape"] == [6, 1, 5, 5]
    assert "(2, 3, 1, 5, 5) is neither images nor vectors" in results()["notes"][0]


@pytest.mark.parametrize(
    "given,cause",
    [
        ({}, "either input_shape"),
        ({"input_shape": (1, 1, 9, 9), "examples": torch.ones(1)}, "either input_shape"),
        ({"input_shape": torch.ones(1, 1, 9, 9)}, "pass tensors as examples="),
        ({"input_shape": (torch.ones(1), torch.ones(1))}, "pass tensors as examples="),
        ({"examples": (1, 1, 9, 9)}, "hold no tensor"),
    ],
)
def test_bad_inputs_are_named(given, cause):
    with pytest.raises(TypeError, match=cause):
        filtra_escnn.compare(Pair, **given)


def test_time_is_charged_to_the_module_that_spends_it_in_both_passes(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(breakdown.time, "perf_counter", lambda: clock[0])

    class Spend(torch.autograd.Function):
        @staticmethod
        def forward(context, x, seconds):
            clock[0] += seconds
            context.seconds = seconds
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            clock[0] += 2 * context.seconds
            return gradient, None

    class Slow(torch.nn.Module):
        def forward(self, x):
            return Spend.apply(x, 10)

    class Outer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.slow = torch.nn.Linear(1, 1), Slow()

        def forward(self, x):
            return Spend.apply(self.slow(self.slow(Spend.apply(self.linear(x), 1))), 1)

    model = Outer()
    optimiser = torch.optim.SGD(model.parameters())
    optimiser.register_step_post_hook(lambda *_: Spend.apply(torch.ones(1), 100))
    seconds = breakdown.seconds_by_kind(model, lambda: model(torch.ones(1)), optimiser, CPU, 2)
    assert seconds == {"Slow": 60, "Linear": 0, breakdown.BETWEEN: 6, breakdown.OPTIMISER: 100}


def basis(training, inference, off_grid, on_grid=1e-7):
    def times(seconds):
        timings = ({"median": s, "low": 0.99 * s, "high": 1.01 * s} for s in seconds)
        return dict(zip(("dense", "auto"), timings, strict=True))

    return {
        "training_step_seconds": times(training),
        "inference_seconds": times(inference),
        "module_seconds": {"training_step": {"ReLU": 1, "R2Conv": 3}},
        "error": {"on_grid": on_grid, "off_grid": off_grid},
    }


def test_the_verdict_gives_wins_and_losses_beyond_the_noise():
    bases = {
        "harmonic": basis([6, 2], [1, 0.97], 0.2),
        "filtra": basis([1, 4], [1, 1], 0.1),
        "filtra-full": basis([9, 3], [1, 1.5], 0.3),
    }
    assert verdict(bases) == (
        "The fastest FILTRA basis is filtra-full: against harmonic, filtra-full trains 2.0 times "
        "as fast and infers 1.5 times as slowly. 75% of filtra-full's step goes on R2Conv. With "
        "algorithm='auto', and the same outputs, harmonic trains 3.0 times as fast and infers "
        "about as fast. Off the grid, the model has its least error in filtra: 0.1, against 0.2. "
        "Only training tells which basis learns best."
    )


@pytest.mark.parametrize(
    "errors,expected",
    [
        ((0.2, 0.1, 0.101), "least error in filtra and filtra-full: 0.1, against 0.2."),
        ((2e-7, 1e-7, 0.1), "no basis is clearly more exact than harmonic"),
        ((None, 0.1, 0.101), "no basis is clearly more exact than another"),
    ],
)
def test_the_verdict_calls_no_tie_a_win(errors, expected):
    columns = zip(("harmonic", "filtra", "filtra-full"), (1, 1, 1.05), errors, strict=True)
    said = verdict({name: basis([1, t], [1, t], error) for name, t, error in columns if error})
    assert "filtra and filtra-full tie as the fastest" in said and expected in said


def test_the_verdict_names_a_basis_that_alone_is_broken():
    bases = {"harmonic": basis([1, 1], [1, 1], 0), "filtra": basis([1, 1], [1, 1], 0, on_grid=0.5)}
    assert "In filtra the model has an error on the grid" in verdict(bases)


@pytest.mark.parametrize("on_grid", [0.0, math.nan])
def test_the_verdict_says_nothing_of_an_error_that_is_unknown(on_grid):
    """An odd group has no element on the grid, and so its error there is 0."""
    bases = {name: basis([1, 1], [1, 1], math.nan, on_grid) for name in ("harmonic", "filtra")}
    assert "In every basis the error of the model is unknown" in verdict(bases)


STEM = """
class Stem(Classifier):
    def __init__(self):
        super().__init__(channels=3)
        self.stem = torch.nn.Conv2d(1, 3, 1)

    def forward(self, x):
        return super().forward(self.stem(x))
"""


@pytest.mark.parametrize("model,channels", [("colour", 3), ("Stem", 1)])
def test_the_default_input_suits_the_model(filtra, monkeypatch, model, channels):
    monkeypatch.setattr(comparison, "pictures", lambda results: {})
    Path("mine.py").write_text(Path("mine.py").read_text() + STEM)
    assert filtra(f"compare --model mine:{model} --rounds 1 --out out")[0] == 0
    assert results()["settings"]["input_shape"] == [4, channels, 33, 33]
