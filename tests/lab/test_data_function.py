"""`filtra train --data MODULE:FUNCTION`."""

import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import results
from PIL import Image
from torch.utils.data import Dataset, IterableDataset, TensorDataset, random_split

from filtra_escnn._lab import hardware
from filtra_escnn._lab.train.data import load

IMAGES = np.random.default_rng(0).integers(256, size=(40, 6, 8, 3), dtype=np.uint8)
LABELS = np.arange(40) % 2


class Listed(Dataset):
    def __init__(self, examples):
        self.examples = list(examples)

    def __len__(self):
        return len(self.examples)

    def __getitem__(self, index):
        return self.examples[index]


class Streamed(IterableDataset):
    def __init__(self, examples):
        self.examples = examples

    def __iter__(self):
        return iter(self.examples)


def first(count, kind=Listed, image=np.asarray, label=int):
    return kind(zip(map(image, IMAGES[:count]), map(label, LABELS), strict=False))


@pytest.fixture
def loaded(monkeypatch):
    def loaded(function, **options):
        module = types.ModuleType("sets")
        module.read, module.__file__ = function, "sets.py"
        monkeypatch.setitem(sys.modules, "sets", module)
        return load(Path("sets:read"), **options)

    monkeypatch.setattr(sys, "path", list(sys.path))
    return loaded


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kind": Streamed, "label": str},
        {"label": lambda label: torch.full((1, 1, 1), label)},
        {"image": Image.fromarray, "label": lambda label: np.eye(2)[label]},
        {"image": lambda x: torch.tensor(x).permute(2, 0, 1) / 127.5 - 1, "label": torch.tensor},
        {"image": lambda x: 1e9 + x / 255, "label": lambda label: [label]},
    ],
)
def test_datasets_give_what_the_same_arrays_do(loaded, tmp_path, options):
    arrays = {"x": IMAGES, "x_test": IMAGES[:10], "x_val": IMAGES[:6]}
    arrays |= {"y": LABELS, "y_test": LABELS[:10], "y_val": LABELS[:6]}
    np.savez(tmp_path / "a.npz", **arrays)
    ours = loaded(lambda: [first(count, **options) for count in (40, 10, 6)])
    torch.testing.assert_close(ours.splits, load(tmp_path).splits, atol=1e-6, rtol=0)
    assert ours.counts() == {"0": [20, 3, 5], "1": [20, 3, 5]}


@pytest.mark.parametrize(
    "returned,counts",
    [
        (first(40), [28, 4, 8]),
        ((first(40), first(10)), [35, 5, 10]),
        ({"val": first(6), "test": first(10), "training": first(40)}, [40, 6, 10]),
    ],
)
def test_the_splits_that_are_missing_are_held_out(loaded, returned, counts):
    assert [len(part.labels) for part in loaded(lambda: returned).splits.values()] == counts


def test_images_of_several_sizes_are_padded_or_scaled(loaded):
    mixed = Listed((IMAGES[n, : 4 + n % 3], n % 2) for n in range(40))
    assert "padded to 6×8" in loaded(lambda: mixed, channels="last").notes[0]
    assert loaded(lambda: mixed, channels="last", size=(3, 4)).train.pixels.shape[1:] == (3, 3, 4)


def test_a_random_split_is_the_same_each_time(loaded):
    def fingerprint(seed):
        state = torch.manual_seed(seed).get_state()
        found = loaded(lambda: random_split(first(40), [30, 10])).fingerprint
        assert torch.equal(state, torch.get_rng_state())
        return found

    assert fingerprint(1) == fingerprint(2)


def test_the_same_pixels_in_another_shape_are_other_data(loaded):
    wide, tall = (first(40, image=lambda x, n=rows: x.reshape(n, -1)) for rows in (4, 36))
    one, other = (loaded(lambda d=d: d, centre_strides=False) for d in (wide, tall))
    assert one.fingerprint != other.fingerprint


@pytest.mark.parametrize(
    "function,cause",
    [
        (lambda: {}["path"], "sets:read fails .KeyError: 'path'"),
        (lambda: (IMAGES, LABELS), "ndarray in place of a torch Dataset"),
        (lambda: [first(40)] * 4, "list in place of a torch Dataset"),
        (lambda: {"train": first(40), "other": first(9)}, "the keys .'train', 'other'"),
        (lambda: (first(40), first(0)), "an empty test set"),
        (lambda: TensorDataset(torch.tensor(IMAGES)), "not .image, label"),
        (lambda: Streamed(1 / n for n in [0]), "reading the train set fails .ZeroDivisionError"),
        (lambda: first(40, label=lambda label: 0.5), "item 0 of the train set: the labels are not"),
        (lambda: first(40, image=str), "item 0 of the train set: the images are"),
        (lambda: (first(40), first(9, image=lambda x: x / 255)), "the same scale"),
    ],
)
def test_the_cause_is_named(loaded, function, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        loaded(function)


def test_an_endless_dataset_stops_at_the_limit_of_memory(loaded, monkeypatch):
    monkeypatch.setattr(hardware, "memory_of", lambda device: 1e5)
    with pytest.raises(MemoryError, match="up to item 57 of the train set"):
        loaded(lambda: Streamed(iter(lambda: (IMAGES[0], 0), None)))


def test_runs_resume_only_while_the_function_gives_the_same_data(filtra, undrawn):
    Path("sets.py").write_text(
        "import torch, shapes\n"
        "def read():\n"
        "    images = torch.rand(40, 36).pow(shapes.POWER).view(40, shapes.ROWS, -1)\n"
        "    return torch.utils.data.TensorDataset(images, torch.arange(40) % 2)"
    )
    saved = []
    for text in "1, 4", "1, 4", "2.0, 4", "1,    9":
        Path("shapes.py").write_text(f"POWER, ROWS = {text}")
        line = "train --data sets:read --basis plain --width 0.0625 --epochs 1 --out out"
        assert filtra(line)[0] == 0 and list(results()["classes"]) == ["0", "1"]
        saved.append(len(list(Path("out/runs").iterdir())))
        del sys.modules["sets"], sys.modules["shapes"]
    assert saved == [1, 1, 2, 3]
