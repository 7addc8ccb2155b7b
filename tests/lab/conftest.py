import sys

import numpy as np
import pytest

from filtra_escnn._conv import fastest
from filtra_escnn._lab import building, cli, contenders, timing
from filtra_escnn._lab.cli import train
from filtra_escnn._lab.compare import columns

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

class Classifier(torch.nn.Module):
    def __init__(self, channels=1, classes=2):
        super().__init__()
        space = gspaces.Rot2dOnR2(8)
        self.image = nn.FieldType(space, [space.trivial_repr] * channels)
        fields = nn.FieldType(space, [space.regular_repr] * 2)
        conv = nn.R2Conv(self.image, fields, 3, padding=1)
        self.body = nn.SequentialModule(conv, nn.ReLU(fields), nn.GroupPooling(fields))
        self.head = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.Linear(2, classes))

    def forward(self, x):
        SEEN.append((self.training, x))
        return self.head(self.body(nn.GeometricTensor(x, self.image)).tensor.mean(dim=(2, 3)))

SEEN = []

def colour():
    return Classifier(channels=3)

def plain():
    return torch.nn.Conv2d(1, 1, 1)

def broken():
    raise KeyError("depth")
"""


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing the report of `filtra train` takes longer than a small run."""
    monkeypatch.setattr(train, "pictures", lambda *_: {})


@pytest.fixture
def quick_compare(monkeypatch):
    """`compare` takes two bases, and one call for each timing."""
    monkeypatch.setattr(timing, "SHORTEST_SAMPLE_SECONDS", 1e-9)
    monkeypatch.setattr(fastest, "ROUNDS", 1)
    monkeypatch.setattr(columns, "BUILDS", 2)
    two = {name: contenders.CONTENDERS[name] for name in ("harmonic", "filtra")}
    monkeypatch.setattr(building, "CONTENDERS", two)


@pytest.fixture
def every_basis(quick_compare, monkeypatch):
    monkeypatch.setattr(building, "CONTENDERS", contenders.CONTENDERS)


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
