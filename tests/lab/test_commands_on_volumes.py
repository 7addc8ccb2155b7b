"""Both commands on models of volumes, and on models with no base space."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import BASES, results
from escnn import group, gspaces, nn
from support import on_a_point

import filtra_escnn
from filtra_escnn._lab.compare import comparison
from filtra_escnn._lab.readers.arrays import labelled
from filtra_escnn._lab.readers.sizing import fitted
from filtra_escnn._lab.train import poses
from filtra_escnn._lab.train.data import load
from filtra_escnn._math.waves import pixel_positions

SOLID = """
import numpy as np
import torch
from escnn import group, gspaces, nn
from PIL import Image
from torch.utils.data import TensorDataset

SEEN = []

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        space = gspaces.rot2dOnR3(3)
        self.volume, fields = space.type(space.trivial_repr), space.type(*[space.regular_repr] * 2)
        conv = nn.R3Conv(self.volume, fields, 3, padding=1)
        norm, relu = nn.InnerBatchNorm(fields), nn.ReLU(fields)
        self.body = nn.SequentialModule(conv, norm, relu, nn.GroupPooling(fields))
        self.head = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.Linear(2, 2))

    def forward(self, x):
        SEEN.append(x)
        return self.head(self.body(self.volume(x)).tensor.amax(dim=(2, 3, 4)))

def perceptron():
    both = group.direct_product(group.cyclic_group(2), group.cyclic_group(2))
    fields = gspaces.no_base_space(both).type(*[both.regular_representation] * 2)
    first, last = nn.Linear(fields, fields), nn.Linear(fields, fields)
    return nn.SequentialModule(first, nn.ReLU(fields), last)

class Items(list, torch.utils.data.Dataset):
    pass

def ragged():
    return Items((torch.rand(5 + n % 2, 6, 7), n % 2) for n in range(24))

def pictures():
    return Items((Image.new("RGB", (9, 9), n), n % 2) for n in range(24))
"""
TRAIN = "train --model solid:Net --out out --epochs 1 --basis filtra-full"


@pytest.fixture
def filtra(filtra, undrawn):
    Path("solid.py").write_text(SOLID)
    labels, volumes = np.arange(64) % 2, np.random.rand(64, 5, 7, 7) / 10
    volumes[labels == 0, 1:4, 3, 3] = volumes[labels == 1, 2, 3, 2:5] = 1  # Upright, or lying.
    np.savez("rods.npz", images=volumes, labels=labels)
    yield filtra
    sys.modules.pop("solid", None)


def shapes_seen():
    return {x.shape[1:] for x in sys.modules["solid"].SEEN}


def test_a_classifier_learns_from_rotated_volumes(filtra):
    options = "--rotate both --epochs 12 --batch-size 8 --learning-rate 0.05"
    status, printed = filtra(f"{TRAIN} --data rods.npz {options}")
    assert status == 0 and results()["bases"]["filtra-full"]["mean"] > 90
    assert shapes_seen() == {(1, 5, 7, 7)} and "test volumes of 5×7×7" in printed
    assert "(x, y, z) = (0.0, 0.0, 1.0)" in results()["notes"][0]
    assert np.shape(results()["bases"]["filtra-full"]["runs"][0]["filters"]) == (2, 3, 3, 3)


@pytest.mark.parametrize(
    "option,sides", [("", (6, 6, 7)), ("--size 5", (5, 5, 5)), ("--size 3x9x4", (3, 9, 4))]
)
def test_a_dataset_of_volumes_is_padded_or_scaled(filtra, option, sides):
    assert filtra(f"{TRAIN} --data solid:ragged {option}")[0] == 0
    assert shapes_seen() == {(1, *sides)}


@pytest.mark.parametrize(
    "options,message",
    [
        ("", "digits are pictures, and the model takes volumes"),
        ("--data folder", "holds pictures, and the model takes volumes"),
        ("--data bars.npz", "[count, depth, height, width]"),
        ("--data solid:pictures", "is a picture, and the model takes volumes"),
        ("--data rods.npz --size 7x7", "not one or three sides"),
        ("--data rods.npz --task orientation", "use classification for volumes"),
        ("--data rods.npz --size 60000", "a third of the memory"),
        ("--data solid:ragged --size 60000", "a third of the memory"),
    ],
)
def test_what_does_not_suit_volumes_is_named(filtra, options, message):
    Path("folder/cat").mkdir(parents=True)
    Path("folder/cat/1.png").touch()
    assert message in filtra(f"{TRAIN} {options}")[0]


@pytest.mark.parametrize(
    "given,read",
    [
        ((8, 8, 8), (1, 8, 8, 8)),
        ((4096,), (1, 16, 16, 16)),
        ((2, 5, 8, 8), (2, 5, 8, 8)),
        ((8, 8, 5, 2), (2, 8, 8, 5)),
        ((1, 3, 8, 8), (1, 3, 8, 8)),
        ((8, 8, 3), "look like pictures with channels"),
        ((3, 8, 8), "look like pictures with channels"),
        ((6, 6, 8, 8), "6 channels of 6×8×8, or 8 channels of 6×6×8"),
    ],
)
def test_the_shapes_of_volumes(given, read):
    arguments = "a", np.ones((2, *given)), np.arange(2)
    if isinstance(read, str):
        with pytest.raises(ValueError, match=read):
            labelled(*arguments, dimensions=3)
    else:
        assert labelled(*arguments, dimensions=3).images.shape == (2, *read)
    if len(given) == 4:
        with pytest.raises(ValueError, match="Volumes need a --model"):
            labelled(*arguments)


def test_a_volume_is_scaled_without_aliasing_along_each_axis():
    for axis in 2, 3, 4:
        stripes = torch.zeros(1, 2, 12, 12, 12).index_fill(axis, torch.arange(1, 12, 3), 1)
        stripes[:, 1] *= 2
        inner = fitted(stripes, (4, 4, 4))[0, :, 1:3, 1:3, 1:3].flatten(1)
        torch.testing.assert_close(inner, torch.tensor([[1 / 3], [2 / 3]]).expand(2, 8))


def test_volumes_turn_as_the_group_does(tmp_path):
    volumes = np.zeros((40, 9, 11, 13))
    volumes[:, 2, 3, 6] = 1  # At (x, y, z) = (0, 2, 2).
    np.savez(tmp_path / "dot.npz", images=volumes, labels=np.arange(40) % 2)
    data = load(tmp_path, centre_strides=False, dimensions=3)
    tilt = group.o3_group().element((0, np.array([np.pi / 4, 0, 0])), "EV")
    spreads = []
    for space in gspaces.dihedralOnR3(3), gspaces.rot2dOnR3(5, tilt), gspaces.rot3dOnR3():
        axis = poses.main_axis(space.type(space.trivial_repr))
        drawn = poses.rotations_in_space(28, axis, torch.Generator().manual_seed(0))
        turned = poses.posed(data, data.train.pixels, drawn, disk=False)[:, 0]
        weights = (turned * data.deviation + data.mean).numpy()
        places = np.tensordot(weights, pixel_positions(9, 11, 13), 3)
        places /= weights.sum(axis=(1, 2, 3))[:, None]
        np.testing.assert_allclose(np.linalg.norm(places, axis=1), 8**0.5, atol=0.2)
        spreads.append(places.std(axis=0) > 0.3)
    assert np.array_equal(spreads, [[True, True, False], [False] * 3, [True] * 3])


@pytest.mark.usefixtures("quick_compare")
def test_compare_on_volumes(filtra, monkeypatch):
    monkeypatch.setattr(comparison, "pictures", lambda _: {})
    assert "a shape such as 4,1,17,17,17" in filtra("compare --model solid:Net")[0]
    assert filtra("compare --model solid:Net --input 2,1,3,7,7 --rounds 1 --out out")[0] == 0
    for base in results()["bases"].values():
        assert [element["angle"] for element in base["error"]["elements"]] == [120, 120]
        layer = base["layers"]["body.0"]
        assert layer["input_shape"] == [2, 1, 3, 7, 7] and 0.001 < layer["error"]["off_grid"] < 0.2
        assert "R3Conv" in base["module_seconds"]["inference"]
    assert list(results()["bases"]) == ["harmonic", "filtra"] and not results()["notes"]


@pytest.mark.slow
@pytest.mark.usefixtures("every_basis")
def test_compare_on_linear_layers_alone(filtra):
    status, printed = filtra("compare --model solid:perceptron --input 4,8 --rounds 1 --out out")
    assert status == 0 and "the model is exact up to rounding" in " ".join(printed.split())
    assert list(results()["bases"]) == BASES[:4] and not results()["notes"]
    assert all(list(base["layers"]) == ["0", "2"] for base in results()["bases"].values())
    assert {path.name for path in Path("out").glob("*.png")} == {"errors.png", "layers.png"}


def test_compare_training_on_linear_layers_alone():
    fields = on_a_point(group.cyclic_group(3))
    scores = filtra_escnn.compare_training(
        lambda: nn.Linear(fields, fields),
        lambda model: BASES.index(getattr(model, "basis", "harmonic")),
        higher_is_better=True,
        seeds=1,
    ).results["bases"]
    assert [base["scores"] for base in scores.values()] == [[0], [1], [2], [3]]
