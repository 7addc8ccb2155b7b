"""Reading data sets as people have them, and posing their images."""

import gzip
import itertools

import numpy as np
import pytest
import torch

from filtra_escnn._lab.readers import read
from filtra_escnn._lab.train import data, poses

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(256, size=(40, 6, 6), dtype=np.uint8)
LABELS = np.repeat(np.arange(1, 5, dtype=np.uint8), 10)


def idx_bytes(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def write_idx(folder, prefix="", test="t10k", dot="-", suffix="", pack=bytes):
    folder.mkdir(parents=True, exist_ok=True)
    for split, count in ("train", 40), (test, 10):
        for part, array in ("images", IMAGES), ("labels", LABELS):
            name = f"{prefix}{split}-{part}{dot}idx{array.ndim}-ubyte{suffix}"
            (folder / name).write_bytes(pack(idx_bytes(array[:count])))


def write_cifar(folder):
    folder.mkdir(exist_ok=True)
    records = RANDOM.integers(10, size=(6, 5, 3073), dtype=np.uint8)
    for name, batch in zip(
        [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"], records, strict=True
    ):
        batch.tofile(folder / f"{name}.bin")
    return records


@pytest.mark.parametrize(
    "inside,options",
    [
        ("", {}),
        ("", {"suffix": ".gz", "pack": gzip.compress}),
        ("", {"suffix": ".gz"}),
        ("", {"dot": "."}),
        ("FashionMNIST/raw", {}),
    ],
)
def test_idx_files(tmp_path, inside, options):
    write_idx(tmp_path / inside, **options)
    (tmp_path / inside / "._train-images-idx3-ubyte").write_bytes(b"from a Mac")
    train, test, *_ = read(tmp_path)
    assert np.array_equal(train.images[:, 0], IMAGES) and np.array_equal(train.labels, LABELS)
    assert np.array_equal(test.images[:, 0], IMAGES[:10])


@pytest.mark.parametrize("respell", [str.upper, str.title, lambda name: name.replace("-", "_")])
def test_names_in_any_case(tmp_path, respell):
    write_idx(tmp_path / "idx", "emnist-digits-", suffix=".gz", pack=gzip.compress)
    records = write_cifar(tmp_path / "cifar")
    for file in list(tmp_path.glob("*/*")):
        file.rename(file.with_name(respell(file.name)))
    assert np.array_equal(read(tmp_path / "idx").train.images[:, 0], IMAGES.swapaxes(1, 2))
    assert np.array_equal(read(tmp_path / "cifar").test.labels, records[5, :, 0])


def test_torchvision_keeps_both_the_archives_and_their_contents(tmp_path):
    write_idx(tmp_path)
    write_idx(tmp_path, suffix=".gz", pack=gzip.compress)
    assert len(read(tmp_path)[0].labels) == 40


def test_emnist_is_transposed_and_its_split_must_be_named(tmp_path):
    for split in "letters", "digits":
        write_idx(tmp_path, f"emnist-{split}-", "test")
    with pytest.raises(ValueError, match="2 data sets.*emnist-digits.*emnist-letters"):
        read(tmp_path)
    file = tmp_path / "emnist-letters-train-images-idx3-ubyte"
    assert np.array_equal(read(file)[0].images[:, 0], IMAGES.swapaxes(1, 2))
    loaded = data.load(file)
    assert loaded.classes == 4 and loaded.train.labels.unique().tolist() == [0, 1, 2, 3]


def test_cifar(tmp_path):
    records = write_cifar(tmp_path / "cifar-10-batches-bin")
    train, test, *_ = read(tmp_path)
    assert train.images.shape == (25, 3, 32, 32)
    assert train.images[7, 1, 0, 2] == records[1, 2, 1 + 1024 + 2]
    assert np.array_equal(test.labels, records[5, :, 0])


@pytest.mark.parametrize(
    "arrays",
    [
        {"images": IMAGES / 255, "labels": LABELS.astype(float)},
        {"images": IMAGES[:, None], "labels": LABELS[:, None]},
        {"images": IMAGES[..., None], "labels": np.eye(4)[LABELS - 1]},
        {"X": IMAGES.reshape(40, 36), "y": np.array(["a", "b", "c", "d"])[LABELS - 1]},
        {"x_train": np.asfortranarray(IMAGES.astype(">i4")), "y_train": LABELS},
    ],
)
def test_npz_in_its_usual_forms(tmp_path, arrays):
    np.savez(tmp_path / "clean.npz", images=IMAGES, labels=LABELS)
    np.savez_compressed(tmp_path / "other.npz", **arrays)
    clean, other = (data.load(tmp_path / name) for name in ("clean.npz", "other.npz"))
    torch.testing.assert_close(other.train, clean.train)
    assert [len(split.labels) for split in (clean.train, clean.validation, clean.test)] == [
        28,
        4,
        8,
    ]


def cut(file, count):
    file.write_bytes(file.read_bytes()[:-count])


def npz(folder, **arrays):
    np.savez(folder / "a.npz", **{"images": IMAGES, "labels": LABELS, **arrays})


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("shape", [(30, 9, 9), (2, 9, 9), (3, 4, 4), (3, 8, 10), (1, 12, 5)])
def test_the_channels_are_found(tmp_path, shape, last):
    images = RANDOM.random((40, *shape))
    npz(tmp_path, images=np.moveaxis(images, 1, 3) if last else images)
    assert np.array_equal(read(tmp_path).train.images, images)


@pytest.mark.parametrize("shape", [(9, 9, 9), (3, 3, 3), (8, 10, 12), (4, 4, 30), (3, 9, 4)])
def test_channels_that_could_come_first_or_last_must_be_named(tmp_path, shape):
    images = RANDOM.random((40, *shape))
    npz(tmp_path, images=images)
    with pytest.raises(ValueError, match="--channels first or --channels last"):
        read(tmp_path)
    assert np.array_equal(read(tmp_path, "first").train.images, images)
    assert np.array_equal(read(tmp_path, "last").train.images, np.moveaxis(images, 3, 1))


@pytest.mark.parametrize("train", ["images labels", "X y", "x_train y_train", "TrainImages labels"])
@pytest.mark.parametrize("test", ["x_test y_test", "test_images test_labels", "testX labels_test"])
def test_a_test_set_is_used_however_it_is_named(tmp_path, train, test):
    arrays = IMAGES, LABELS, IMAGES[::4], LABELS[::4]
    np.savez(tmp_path / "a.npz", **dict(zip(f"{train} {test}".split(), arrays, strict=True)))
    loaded = data.load(tmp_path)
    assert (len(loaded.train.labels), len(loaded.test.labels), loaded.notes) == (35, 10, ())


@pytest.mark.parametrize("names", ["val_images val_labels", "x_valid y_valid", "ValidationX devY"])
def test_a_validation_set_is_used_however_it_is_named(tmp_path, names):
    own = dict(zip(names.split(), (IMAGES[::8], LABELS[::8]), strict=True))
    npz(tmp_path, test_images=IMAGES[::4], test_labels=LABELS[::4], **own)
    loaded = data.load(tmp_path)
    assert [len(part.labels) for part in loaded.splits.values()] == [40, 5, 10] and not loaded.notes
    assert {x.tobytes() for x in (255 * loaded.validation.pixels).round().byte().numpy()} == {
        x.tobytes() for x in IMAGES[::8]
    }


def test_idx_files_for_validation_are_used(tmp_path):
    write_idx(tmp_path)
    write_idx(tmp_path, test="valid")
    assert [len(part.labels) for part in data.load(tmp_path).splits.values()] == [40, 10, 10]


@pytest.mark.parametrize(
    "images",
    [
        1e9 + IMAGES / 255,
        IMAGES / 255 - 1e9,
        IMAGES * 1e300,
        IMAGES * 1e-60,
        IMAGES + np.int64(2**40),
    ],
)
def test_pixels_that_float32_cannot_hold_run_from_0_to_1(tmp_path, images):
    npz(tmp_path)
    clean = data.load(tmp_path)
    npz(tmp_path, images=images)
    torch.testing.assert_close(data.load(tmp_path).train, clean.train, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    "labels,names",
    [([3.0, 7.0], ("3", "7")), ([b"a", b"A"], ("A", "a")), ([True, False], ("0", "1"))],
)
def test_classes_are_named_by_their_labels(tmp_path, labels, names):
    npz(tmp_path, labels=labels * 20)
    assert data.load(tmp_path).class_names == names


@pytest.mark.parametrize(
    "name,content,kind",
    [
        ("pcam.H5", b"", "HDF5"),
        ("galaxies", b"\x89HDF\r\n\x1a\n", "HDF5"),
        ("train_data_batch_1", b"\x80\x04}.", "a pickle"),
        ("train.csv", b"label,pixel0", "a table"),
        ("svhn.mat", b"", "a MATLAB file"),
        ("images.npy", b"", "a single array"),
    ],
)
def test_a_file_that_is_not_read_is_called_what_it_is(tmp_path, name, content, kind):
    (tmp_path / name).write_bytes(content)
    (tmp_path / "README.txt").touch()
    for path in tmp_path, tmp_path / name:
        with pytest.raises(ValueError, match=f"{name} is {kind}, .*--data MODULE:FUNCTION"):
            read(path)


def test_other_arrays_are_passed_over_and_named(tmp_path):
    npz(tmp_path, about={"by": "me"}, test_notes=np.array([None]), x=np.arange(6))
    loaded = read(tmp_path)
    assert np.array_equal(loaded.train.images[:, 0], IMAGES)
    assert "not used: about, test_notes, x" in loaded.notes[0]


SCALES = IMAGES, IMAGES / 255, IMAGES / 127.5 - 1, IMAGES * np.uint16(257), IMAGES - 128.0


@pytest.mark.parametrize("train,test", list(itertools.permutations(SCALES, 2)))
def test_images_on_two_scales_are_refused(tmp_path, train, test):
    train = train.copy()
    train[:5] = 0
    npz(tmp_path, images=train, test_images=test, test_labels=LABELS)
    with pytest.raises(ValueError, match=f"test pixels from {test.min():g} to .* same scale"):
        data.load(tmp_path)


@pytest.mark.parametrize("seed", range(10))
def test_a_few_bright_images_are_not_taken_for_another_scale(tmp_path, seed):
    random = np.random.default_rng(seed)
    stars = random.pareto(1, (48, 6, 6)) * random.lognormal(0, 1, (48, 1, 1))
    npz(tmp_path, images=stars[:40], test_images=stars[40:], test_labels=LABELS[::5])
    assert len(data.load(tmp_path).test.labels) == 8


@pytest.mark.parametrize("labels,named", [(LABELS - 1, "0;"), (LABELS.astype(str), "'1', '2'")])
def test_test_labels_must_occur_in_training_if_labels_are_used(tmp_path, labels, named):
    npz(tmp_path, test_images=IMAGES, test_labels=labels)
    with pytest.raises(ValueError, match=f"no training image has: {named}"):
        data.load(tmp_path)
    assert len(data.load(tmp_path, uses_labels=False).test.labels) == 40


def test_classes_that_a_subset_leaves_out_are_reported(tmp_path):
    npz(tmp_path, test_images=IMAGES, test_labels=LABELS)
    assert data.load(tmp_path, train_size=1).notes[0].startswith("30 test images cannot be")


TRAIN_IMAGES, TRAIN_LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
DAMAGE = {
    "no data set": (lambda d: None, lambda d: None),
    "missing t10k-labels": (write_idx, lambda d: (d / "t10k-labels-idx1-ubyte").unlink()),
    "ubyte is truncated": (write_idx, lambda d: cut(d / TRAIN_IMAGES, 5)),
    "gz is truncated": (
        lambda d: write_idx(d, suffix=".gz", pack=gzip.compress),
        lambda d: cut(d / f"{TRAIN_IMAGES}.gz", 50),
    ),
    "does not start as an IDX": (write_idx, lambda d: (d / TRAIN_IMAGES).write_text("<html>" * 9)),
    "40 images, but labels": (
        write_idx,
        lambda d: (d / TRAIN_LABELS).write_bytes(idx_bytes(LABELS[1:])),
    ),
    "missing data_batch_3": (write_cifar, lambda d: (d / "data_batch_3.bin").unlink()),
    "test_batch.bin is truncated": (write_cifar, lambda d: cut(d / "test_batch.bin", 9)),
    "data_batch_2.bin is truncated": (write_cifar, lambda d: cut(d / "data_batch_2.bin", 3073)),
    "unpack cifar.tar.gz": (lambda d: (d / "cifar.tar.gz").touch(), lambda d: None),
    "a.npz is truncated": (npz, lambda d: cut(d / "a.npz", 99)),
    "name them 'images'": (lambda d: np.savez(d / "a.npz", IMAGES), lambda d: None),
    "NaN": (npz, lambda d: npz(d, images=IMAGES * np.nan)),
    "not whole numbers": (npz, lambda d: npz(d, labels=LABELS / 3)),
    "plain arrays": (npz, lambda d: npz(d, labels=LABELS.astype(object))),
    "name both arrays": (npz, lambda d: npz(d, test_images=IMAGES)),
    "test images of shape": (npz, lambda d: npz(d, test_images=IMAGES[:, 1:], test_labels=LABELS)),
    "both arrays of its test set": (npz, lambda d: npz(d, test_data=IMAGES, test_targets=LABELS)),
    "both arrays of its validation set": (npz, lambda d: npz(d, val_data=IMAGES, val_t=LABELS)),
    "validation pixels from 0 to 1": (npz, lambda d: npz(d, x_val=IMAGES / 255, y_val=LABELS)),
    "validation labels that no": (npz, lambda d: npz(d, x_val=IMAGES, y_val=LABELS + 1)),
    "mean the same": (npz, lambda d: npz(d, Images=IMAGES)),
    "use two classes": (npz, lambda d: npz(d, labels=0 * LABELS)),
    "20 or more": (npz, lambda d: npz(d, images=IMAGES[:5], labels=LABELS[:5])),
    "blank": (npz, lambda d: npz(d, images=0 * IMAGES)),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_the_cause_is_named(tmp_path, cause):
    for step in DAMAGE[cause]:
        step(tmp_path)
    with pytest.raises(ValueError, match=cause):
        data.load(tmp_path)


def test_the_digits_are_shuffled_and_the_splits_share_no_image():
    digits = data.load(None)
    splits = digits.train, digits.validation, digits.test
    assert [len(split.labels) for split in splits] == [3500, 500, 1000]
    assert all(len(split.labels[:200].unique()) == 10 for split in splits)
    assert len({x.numpy().tobytes() for split in splits for x in split.pixels}) == 5000


@pytest.mark.parametrize("mirror", [False, True])
def test_the_target_points_to_the_top_of_the_posed_picture(tmp_path, mirror):
    pictures = np.zeros((40, 33, 33))
    pictures[:, 4:7, 15:18] = 1
    np.savez(tmp_path / "dots.npz", images=pictures, labels=LABELS)
    dots = data.load(tmp_path)
    drawn = poses.rotations(28, mirror, torch.Generator().manual_seed(0))
    assert (torch.linalg.det(drawn[:, :, :2]) < 0).any() == mirror
    posed = poses.posed(dots, dots.train.pixels, drawn, disk=True)[:, 0].clamp(min=0)
    steps = torch.arange(33.0) - 16
    centres = torch.stack([posed.sum(1) @ steps, posed.sum(2) @ -steps], dim=1)
    directions = torch.nn.functional.normalize(centres)
    torch.testing.assert_close(directions, poses.up_vectors(drawn), atol=0.02, rtol=0)


@pytest.mark.parametrize("shape", [(40, 1), (40, 1, 1, 1), (40, 2, 1, 1), (40, 1, 2)])
def test_labels_may_have_axes_of_length_one(tmp_path, shape):
    classes = np.arange(40) % 2
    npz(tmp_path, labels=(np.eye(2)[classes] if 2 in shape else classes).reshape(shape))
    assert np.array_equal(read(tmp_path).train.labels, classes)
