"""Rotated MNIST's .amat files, CIFAR's pickled batches, and every reader's limit of size."""

import gzip
import os
import pickle
import struct

import numpy as np
import pytest

from filtra_escnn._lab import hardware
from filtra_escnn._lab.readers import read
from filtra_escnn._lab.train.data import load

RANDOM = np.random.default_rng(0)
TABLE = np.hstack([RANDOM.integers(8, size=(30, 16)) / 8, np.arange(30)[:, None] % 3])
LINES = ["   ".join(f"{value:.7e}" for value in row) for row in TABLE]
STEM = "mnist_all_rotation_normalized_float"


def write_amat(folder, text, encoding="utf-8"):
    for split in "train_valid", "test":
        (folder / f"{STEM}_{split}.amat").write_bytes(text.encode(encoding))


@pytest.mark.parametrize(
    "text,encoding",
    [
        ("\n".join(LINES), "utf-8"),
        ("".join(f"   {line} \r\n" for line in LINES), "utf-8-sig"),
        ("\r".join(LINES).replace("   ", "\t"), "utf-8"),
        ("\n \n" + "\n\n".join(LINES) + "\n\n\t\n", "utf-16"),
    ],
    ids=["clean", "windows", "tabs", "blank lines"],
)
def test_amat_with_any_spacing(tmp_path, text, encoding):
    write_amat(tmp_path, text, encoding)
    for path in tmp_path, tmp_path / f"{STEM}_test.amat":
        for part in read(path)[:2]:
            assert np.array_equal(part.images, TABLE[:, :16].reshape(30, 1, 4, 4))
            assert np.array_equal(part.labels, TABLE[:, 16])


@pytest.mark.parametrize(
    "text,cause",
    [
        ("\n".join(LINES)[:-20], "line 30, has 16 numbers"),
        ("\n\n".join([LINES[0], LINES[1].replace(".", ",")]), "line 3: .*convert"),
        ("\n", "is empty"),
        ("\n".join(LINES).replace(LINES[0][:13], "nan"), "NaN|whole"),
    ],
    ids=["truncated", "commas", "empty", "nan"],
)
def test_a_damaged_amat_is_named(tmp_path, text, cause):
    write_amat(tmp_path, text)
    with pytest.raises(ValueError, match=f"{STEM}_test.amat.*({cause})"):
        read(tmp_path)


def test_rotated_mnist_has_no_known_angles(tmp_path):
    write_amat(tmp_path, "\n".join(LINES))
    assert len(load(tmp_path).test.labels) == 30
    with pytest.raises(ValueError, match="unknown angles"):
        load(tmp_path, uses_labels=False)


def test_rotated_mnist_keeps_its_last_2000_images_for_validation(tmp_path):
    write_amat(tmp_path, "\n".join(["0 0 0 1 0", "0 0 1 0 1"] * 5000 + ["1 0 0 0 1"] * 2000))
    loaded = load(tmp_path)
    assert loaded.counts() == {"0": [5000, 0, 5000], "1": [5000, 2000, 7000]}
    assert loaded.validation.pixels[:, 0, 0, 0].all() and not loaded.train.pixels[:, 0, 0, 0].any()


@pytest.mark.parametrize("split", ["valid", "val", "Validation"])
def test_an_amat_for_validation_is_used(tmp_path, split):
    write_amat(tmp_path, "\n".join(LINES))
    (tmp_path / f"{STEM}_{split}.amat").write_text("\n".join(LINES[:7]))
    assert [len(part.labels) for part in load(tmp_path).splits.values()] == [30, 7, 30]


def test_an_amat_keeps_every_digit(tmp_path):
    np.savetxt(tmp_path / "a.amat", TABLE + np.append(np.full(16, 1e9), 0))
    assert np.array_equal(read(tmp_path).train.images.reshape(30, 16) - 1e9, TABLE[:, :16])


PIXELS = RANDOM.integers(256, size=(5, 3072), dtype=np.uint8)
BATCHES = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]


def as_python_2_pickles(labels_key):
    """The opcodes of the published files, whose strings are bytes."""

    def text(value):
        return b"T" + struct.pack("<I", len(value)) + value

    dtype = b"cnumpy\ndtype\n" + text(b"u1") + b"K\0K\1\x87R(K\3" + text(b"|") + b"NNNK\0K\0K\0tb"
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85" + text(b"b") + b"\x87R"
    )
    array += b"(K\1K\5M\0\x0c\x86" + dtype + b"\x89" + text(PIXELS.tobytes()) + b"tb"
    labels = b"](K\0K\1K\2K\3K\4e"
    return b"\x80\x02}(" + text(b"data") + array + text(labels_key) + labels + b"u."


def write_batches(folder, names, content):
    folder.mkdir(exist_ok=True)
    for name in names:
        (folder / name).write_bytes(content)


@pytest.mark.parametrize("protocol", [None, 2, 4, 5])
@pytest.mark.parametrize("names,key", [(BATCHES, "labels"), (["train", "test"], "fine_labels")])
def test_cifar_as_torchvision_downloads_it(tmp_path, names, key, protocol):
    content = as_python_2_pickles(key.encode())
    if protocol:  # Somebody has saved it again.
        content = pickle.dumps(
            {"data": PIXELS, key: [*range(5)], "coarse_labels": [0] * 5}, protocol
        )
    write_batches(tmp_path / "cifar-python", [*names, "meta"], content)
    (tmp_path / "cifar-python.tar.gz").touch()
    train, test, *_ = read(tmp_path)
    assert train.images.shape == (5 * len(names) - 5, 3, 32, 32)
    assert np.array_equal(test.images.reshape(5, -1), PIXELS) and test.labels.tolist() == [
        *range(5)
    ]


class Calls:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("function", [os.mkdir, np.save])
def test_a_batch_cannot_run_code(tmp_path, function):
    made = str(tmp_path / "made.npy")
    call = Calls(function, (made, 0o700))
    write_batches(tmp_path, BATCHES, pickle.dumps({"data": call, "labels": [0]}))
    with pytest.raises(ValueError, match="data_batch_1 is a pickle, but not a batch of CIFAR"):
        read(tmp_path)
    assert not os.path.exists(made)


@pytest.mark.parametrize(
    "content", [as_python_2_pickles(b"labels")[:-99], b""], ids=["cut", "empty"]
)
def test_a_damaged_batch_is_named(tmp_path, content):
    write_batches(tmp_path, BATCHES, content)
    with pytest.raises(ValueError, match="data_batch_1 is truncated or damaged"):
        read(tmp_path)


@pytest.mark.parametrize("names", [BATCHES, BATCHES[:2]])
@pytest.mark.parametrize(
    "content",
    [
        pickle.dumps([1]),
        pickle.dumps({"data": PIXELS / 255, "labels": [0] * 5}),
        pickle.dumps({"data": np.asfortranarray(PIXELS), "labels": [0] * 5}, 4),
        pickle.dumps({"data": np.asfortranarray(PIXELS), "labels": [0] * 5}, 5),
    ],
    ids=["list", "floats", "columns", "columns in a buffer"],
)
def test_a_batch_of_another_data_set_is_named(tmp_path, content, names):
    write_batches(tmp_path, names, content)
    with pytest.raises(ValueError, match="1 is a pickle, but not a batch.*MODULE:FUNCTION"):
        read(tmp_path)


@pytest.mark.parametrize(
    "batch,cause",
    [
        ([1], "holds no dict"),
        (PIXELS, "holds no dict"),
        ({"x": PIXELS, "y": [0] * 5}, "no array named 'data' among 'x', 'y'"),
        ({"data": PIXELS.tolist(), "labels": [0] * 5}, "no array named 'data'"),
        ({"data": PIXELS}, "no list of numbers named 'labels'"),
        ({"data": PIXELS, "labels": np.zeros(5)}, "no list of numbers named 'labels'"),
        ({"data": PIXELS, "labels": ["cat"] * 5}, "no list of numbers named 'labels'"),
        ({"data": PIXELS[:, :99], "labels": [0] * 5}, "not rows of 3072 bytes"),
    ],
)
def test_what_a_batch_lacks_is_said_in_words(tmp_path, batch, cause):
    write_batches(tmp_path, BATCHES, pickle.dumps(batch))
    with pytest.raises(ValueError, match=cause) as refusal:
        read(tmp_path)
    assert "Error" not in str(refusal.value).replace(str(tmp_path), "")


def test_further_batches_are_not_dropped(tmp_path):
    write_batches(tmp_path, [*BATCHES, "data_batch_10"], as_python_2_pickles(b"labels"))
    with pytest.raises(ValueError, match="data_batch_10 is a batch that CIFAR does not have"):
        read(tmp_path)


def write_idx_header(folder):
    for split in "train", "t10k":
        header = b"\0\0\x08\x03" + struct.pack(">III", 10**9, 1000, 1000)
        (folder / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(header))
        (folder / f"{split}-labels-idx1-ubyte").touch()


@pytest.mark.parametrize(
    "write",
    [
        lambda d: write_amat(d, "\n".join(LINES)),
        lambda d: write_batches(d, BATCHES, as_python_2_pickles(b"labels")),
        lambda d: np.savez_compressed(d / "a.npz", x=np.zeros((40, 30, 30)), y=np.zeros(40)),
        write_idx_header,
    ],
    ids=["amat", "cifar", "npz", "idx"],
)
def test_files_too_large_for_the_memory_are_refused(tmp_path, monkeypatch, write):
    write(tmp_path)
    monkeypatch.setattr(hardware, "memory_of", lambda device: 30_000)
    with pytest.raises(MemoryError, match="a third of the memory"):
        read(tmp_path)
