"""Folders of pictures, as people really save them."""

import struct
import sys
import zlib
from itertools import permutations, product

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from support import ROOT, python

from filtra_escnn._lab import hardware
from filtra_escnn._lab.readers import read
from filtra_escnn._lab.readers.pictures import read_picture
from filtra_escnn._lab.train.data import load

pytestmark = pytest.mark.filterwarnings("ignore:.*stored as RGB")  # As people's files are.
RANDOM = np.random.default_rng(0)
GREY = RANDOM.integers(256, size=(6, 8), dtype=np.uint8)
COLOUR = RANDOM.integers(256, size=(6, 8, 3), dtype=np.uint8)
DEEP = RANDOM.integers(65536, size=(6, 8, 3), dtype=np.uint16)
ORIENTATION = 0x0112


def save(file, pixels=GREY, mode=None, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(pixels)
    (image.convert(mode) if mode else image).save(file, **options)
    return file


def pixels_of(file, size=None):
    return read_picture(file, size).pixels[0].permute(1, 2, 0).squeeze(2).numpy()


def classes(root, names=("cat", "dog"), count=12):
    for label, name in enumerate(names):
        for number in range(count):
            save(root / name / f"{number}.png", GREY // (2 + label) + number)


@pytest.mark.parametrize("name", ["a.png", "a.TIF", "a.tiff", "a.bmp"])
@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA"])
def test_a_grey_picture_is_the_same_in_any_mode(tmp_path, name, mode):
    assert np.array_equal(pixels_of(save(tmp_path / name, mode=mode)), GREY / np.float32(255))


@pytest.mark.parametrize("name,dtype", [("a.png", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2")])
def test_16_bits_of_grey_are_kept_on_the_scale_of_8(tmp_path, name, dtype):
    deep = pixels_of(save(tmp_path / name, DEEP[:, :, 0].astype(dtype)))
    assert np.array_equal(np.round(deep * 65535), DEEP[:, :, 0])
    widened = save(tmp_path / name, (GREY * np.uint16(257)).astype(dtype))
    assert np.array_equal(pixels_of(widened), pixels_of(save(tmp_path / "narrow.png")))


def deep_png(pixels, transparent=None):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[pixels.shape[2]]
    rows = pixels.astype(">u2").view(np.uint8).reshape(6, -1)
    step = 2 * pixels.shape[2]
    filtered = np.hstack(
        [np.ones((6, 1), np.uint8), rows[:, :step], rows[:, step:] - rows[:, :-step]]
    )
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 8, 6, 16, colour_type, 0, 0, 0))
    if transparent is not None:
        header += chunk(b"tRNS", transparent.astype(">u2").tobytes())
    body = chunk(b"IDAT", zlib.compress(filtered.tobytes()))
    return b"\x89PNG\r\n\x1a\n" + header + body + chunk(b"IEND", b"")


def deep_tiff(order, compressed):
    values = DEEP.astype(f"{order}u2").tobytes()
    values = zlib.compress(values) if compressed else values
    tags = {256: 8, 257: 6, 258: 16, 259: 8 if compressed else 1, 262: 2, 273: 256, 277: 3}
    tags |= {278: 6, 279: len(values)}
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    entries = (struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    return (start + b"".join(entries)).ljust(256, b"\0") + values


DEEP_FILES = {
    "png": deep_png(DEEP),
    "opaque png": deep_png(np.dstack([DEEP, np.full((6, 8), 65535)])),
    **{f"tiff {o} {c}": deep_tiff(o, c) for o in "<>" for c in (False, True)},
}


@pytest.mark.parametrize("kind", DEEP_FILES)
def test_16_bits_of_colour_are_kept(tmp_path, kind):
    (tmp_path / "a.png").write_bytes(DEEP_FILES[kind])
    assert np.array_equal(np.round(pixels_of(tmp_path / "a.png") * 65535), DEEP)


def test_16_bits_of_grey_with_alpha_are_kept(tmp_path):
    (tmp_path / "a.png").write_bytes(deep_png(np.dstack([DEEP[:, :, 0], np.full((6, 8), 65535)])))
    assert np.array_equal(np.round(pixels_of(tmp_path / "a.png") * 65535), DEEP[:, :, 0])


@pytest.mark.parametrize("channels", [1, 3])
def test_a_transparent_colour_of_16_bits_is_laid_on_grey(tmp_path, channels):
    pixels = DEEP[:, :, :channels].copy()
    pixels[0, 1] = pixels[0, 0] ^ 1  # This one is opaque, though its high bytes are the same.
    (tmp_path / "a.png").write_bytes(deep_png(pixels, transparent=pixels[0, 0]))
    expected = pixels / 65535
    expected[0, 0] = 0.5
    assert pixels_of(tmp_path / "a.png") == pytest.approx(expected.squeeze(), abs=1e-7)


@pytest.mark.parametrize("white", [255, 1023, 65535])
@pytest.mark.parametrize("magic", ["P2", "P3", "P5", "P6"])
def test_ppm_and_pgm_are_scaled_by_their_white(tmp_path, magic, white):
    pixels = (DEEP if magic in ("P3", "P6") else DEEP[:, :, 0]) & white
    text, binary = " ".join(map(str, pixels.flat)), pixels.astype(">u2" if white > 255 else "u1")
    body = text.encode() + b"\n" if magic in ("P2", "P3") else binary.tobytes()
    (tmp_path / "a.ppm").write_bytes(f"{magic}\n# by a scanner\n8 6\n{white}\n".encode() + body)
    picture = read_picture(tmp_path / "a.ppm", None)
    assert picture.has_white and np.array_equal(
        np.round(pixels_of(tmp_path / "a.ppm") * white), pixels
    )


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("bands", [1, 2, 3, 13])
def test_a_tiff_gives_its_values(tmp_path, dtype, bands):
    values = np.random.default_rng(0).integers(-128, 128, (6, 8, bands)).astype(dtype)
    white = {"u1": 255, "u2": 65535}.get(dtype, 1)
    for order, is_planar, compression in product("<>", (False, True), (None, "lzw")):
        tifffile.imwrite(
            tmp_path / "a.tif",
            (np.moveaxis(values, 2, 0) if is_planar else values).squeeze(),
            byteorder=order,
            photometric="rgb" if bands == 3 else "minisblack",
            planarconfig=None if bands == 1 else "separate" if is_planar else "contig",
            compression=compression,
        )
        assert np.array_equal(np.round(pixels_of(tmp_path / "a.tif") * white), values.squeeze())


@pytest.mark.parametrize(
    "axis,options",
    [(2, {}), (0, {}), (0, {"imagej": True}), (0, {"ome": True}), (0, {"bigtiff": True})],
)
def test_bands_that_are_stored_as_pages(tmp_path, axis, options):
    values = np.random.default_rng(0).random((16, 20, 13), np.float32)
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(values, 2, axis), **options)
    assert np.array_equal(pixels_of(tmp_path / "a.tif"), values)


@pytest.mark.parametrize(
    "mode,compression",
    [
        *product(["L", "RGB", "P", "CMYK"], ["tiff_lzw", "packbits", "tiff_adobe_deflate"]),
        *product(["L", "RGB", "YCbCr"], ["jpeg"]),
        *product(["1"], ["raw", "group3", "group4", "tiff_ccitt"]),
    ],
)
def test_a_compressed_tiff_looks_as_in_a_viewer(tmp_path, mode, compression):
    file = save(tmp_path / "a.tif", COLOUR, mode, compression=compression)
    with Image.open(file) as image:
        expected = np.asarray(image.convert("L" if mode in "1L" else "RGB")) / 255
    assert pixels_of(file) == pytest.approx(expected, abs=0.01 if compression == "jpeg" else 1e-7)


def test_a_tiff_says_what_its_samples_mean(tmp_path):
    def written(samples, **options):
        tifffile.imwrite(tmp_path / "a.tif", samples, **options)
        return pixels_of(tmp_path / "a.tif")

    assert written(GREY, photometric="miniswhite") == pytest.approx(1 - GREY / 255, abs=1e-6)
    assert written(GREY > 99, photometric="miniswhite") == pytest.approx(1.0 * (GREY <= 99))
    four, alpha = np.dstack([COLOUR // 5, np.full_like(GREY, 51)]), 0.2
    for extra, expected in {
        "unspecified": four / 255,
        "unassalpha": four[:, :, :3] / 255 * alpha + 0.5 * (1 - alpha),
        "assocalpha": four[:, :, :3] / 255 + 0.5 * (1 - alpha),
    }.items():
        found = written(four, photometric="rgb", extrasamples=[extra], metadata=None)
        assert found == pytest.approx(expected)


@pytest.mark.parametrize("bands", [2, 3, 4, 13])
@pytest.mark.parametrize("names", ["YXC", "yxc", "HWC", "YXB"])
def test_named_axes_may_come_in_any_order(tmp_path, names, bands):
    values = np.random.default_rng(0).integers(65536, size=(17, 15, bands), dtype=np.uint16)
    for order in permutations(range(3)):
        axes = "".join(names[axis] for axis in order)
        tifffile.imwrite(tmp_path / "a.tif", values.transpose(order), metadata={"axes": axes})
        assert np.array_equal(np.round(pixels_of(tmp_path / "a.tif") * 65535), values), axes


@pytest.mark.parametrize("axes", ["TYXC", "TCYX", "YXCT", "CZYX"])
def test_the_first_picture_of_a_named_stack_is_read(tmp_path, axes):
    values = np.random.default_rng(0).random((5, 6, 8, 2), np.float32)
    stored = values.transpose(["TYXC".index(axis) for axis in axes.replace("Z", "T")])
    tifffile.imwrite(tmp_path / "a.tif", stored, metadata={"axes": axes})
    assert np.array_equal(pixels_of(tmp_path / "a.tif"), values[0])
    assert "first page" in read(tmp_path).notes[0]


GEOTIFF = {"metadata": None, "extratags": [(34735, "H", 4, (1, 1, 0, 0))]}


@pytest.mark.parametrize(
    "dtype,options", [("u2", {}), ("u1", {}), ("u2", {"metadata": None}), ("u1", GEOTIFF)]
)
def test_a_fourth_band_that_is_tagged_as_alpha_is_kept(tmp_path, dtype, options):
    values, white = np.dstack([COLOUR, GREY]).astype(dtype), np.iinfo(dtype).max
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    assert np.array_equal(np.round(pixels_of(tmp_path / "a.tif") * white), values)
    values[:, :, 3] = white  # An opaque picture goes with others that have no alpha.
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    save(tmp_path / "b.png", COLOUR)
    assert read(tmp_path).train.images.shape == (2, 3, 6, 8)


@pytest.mark.parametrize(
    "dtype,mark,tag",
    [
        ("f4", -3.4028234663852886e38, "-3.4028234663852886e+38"),
        ("f4", -3.4028234663852886e38, "-3.40282e+38"),
        ("f4", -3.4028234663852886e38, None),
        ("f4", -9999.9, "-9999.9"),
        ("f4", np.nan, "nan"),
        ("f8", -1.7976931348623157e308, "-1.7976931348623157e+308"),
        ("i2", -9999, "-9999"),
        ("u2", 65535, "65535"),
    ],
)
def test_pixels_with_no_data_are_filled_and_named(tmp_path, dtype, mark, tag):
    def write(values):
        tifffile.imwrite(tmp_path / "a.tif", values, extratags=[(42113, "s", 0, tag)] * bool(tag))

    values, expected = COLOUR.astype(dtype), COLOUR.astype(float)
    write(values)
    assert read(tmp_path).notes == ()
    values[:2], expected[:2] = mark, COLOUR[2:].mean(axis=(0, 1))
    write(values)
    white = 65535 if dtype == "u2" else 1
    assert pixels_of(tmp_path / "a.tif") * white == pytest.approx(expected, rel=1e-6)
    assert "marked as no data" in read(tmp_path).notes[0]
    write(np.full_like(values, mark))
    with pytest.raises(ValueError, match="a.tif cannot be read .*stands for no data"):
        read(tmp_path)


@pytest.fixture
def without_the_extra(monkeypatch):
    for name in "tifffile", "imagecodecs", "netpbmfile":
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, "filtra_escnn._lab.readers.tiff", raising=False)


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "gif", "webp", "pgm", "ppm"])
def test_common_pictures_need_no_extra(tmp_path, without_the_extra, suffix):
    assert pixels_of(save(tmp_path / f"a.{suffix}", COLOUR)).shape == COLOUR.shape
    assert np.allclose(pixels_of(save(tmp_path / "a.png", DEEP[:, :, 0])), DEEP[:, :, 0] / 65535)


@pytest.mark.parametrize(
    "content",
    [deep_tiff("<", False), deep_png(DEEP), b"P6 8 6 65535\n" + DEEP.tobytes(), b"P2 1 1 999 5 "],
    ids=["tiff", "png", "ppm", "pgm"],
)
def test_a_picture_that_needs_the_extra_gives_the_command(tmp_path, without_the_extra, content):
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(ImportError, match=r'a.png needs .*pip install "\.\[images\]"'):
        read(tmp_path)


@pytest.mark.slow
def test_a_users_own_tifffile_may_lack_its_codecs(tmp_path):
    save(tmp_path / "a.tif", compression="tiff_lzw")
    script = """
import pathlib, sys
sys.modules["imagecodecs"] = None
from filtra_escnn._lab.readers import read
try:
    read(pathlib.Path(sys.argv[1]))
except ImportError as error:
    print(error)
"""
    assert 'pip install ".[images]"' in python("-c", script, str(tmp_path), PYTHONPATH=str(ROOT))


def test_float64_pictures_keep_a_narrow_range_far_from_zero(tmp_path):
    for offset, number in product((0, 1e9), range(24)):
        file = tmp_path / f"{offset}/{number % 2}/{number}.tif"
        file.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(file, offset + np.roll(GREY, number) / 255)
    near, far = (load(tmp_path / f"{offset}", size=(3, 4)) for offset in (0, 1e9))
    torch.testing.assert_close(far.train, near.train, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "name,options", [("a.gif", {}), ("a.webp", {"lossless": True}), ("a.pgm", {})]
)
def test_other_formats_are_not_passed_over(tmp_path, name, options):
    save(tmp_path / "cat" / name, **options)
    assert np.array_equal(np.round(read(tmp_path).train.images[0, 0] * 255), GREY)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_jpeg(tmp_path, mode):
    flat = np.full((16, 16, 3), (200, 100, 50), np.uint8)
    assert pixels_of(save(tmp_path / "a.JPG", flat, mode)) == pytest.approx(flat / 255, abs=0.01)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.jpg"])
@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["L", "P"])
def test_exif_turns_a_picture_upright(tmp_path, name, orientation, mode):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    stored = [GREY, GREY[:, ::-1], np.rot90(GREY, 2), GREY[::-1]]
    stored += [GREY.T, np.rot90(GREY), np.rot90(GREY, 2).T, np.rot90(GREY, 3)]
    options = {"quality": 100} if name == "a.jpg" else {"mode": mode}
    file = save(tmp_path / name, stored[orientation - 1], exif=exif, **options)
    assert pixels_of(file) == pytest.approx(GREY / 255, abs=0.01)


@pytest.mark.parametrize("ink", [0, 255])
def test_strokes_on_a_transparent_ground_show(tmp_path, ink):
    strokes = np.dstack([np.full_like(GREY, ink), (GREY > 127) * np.uint8(255)])
    expected = np.where(GREY > 127, ink / 255, 0.5)
    assert np.array_equal(pixels_of(save(tmp_path / "a.png", strokes)), expected)


def test_mixed_sizes_and_modes_keep_every_pixel(tmp_path):
    save(tmp_path / "a/1.png", COLOUR)
    save(tmp_path / "b/1.tif", GREY.T.copy())
    splits = read(tmp_path)
    images = np.round(splits.train.images * 255)
    assert images.shape == (2, 3, 8, 8) and "2 of the pictures were padded" in splits.notes[0]
    assert np.array_equal(images[0, :, 1:7], COLOUR.transpose(2, 0, 1))
    assert (images[1, :, :, 1:7] == GREY.T).all()


def test_a_size_keeps_proportions_and_averages_detail(tmp_path):
    stripes = np.tile(np.uint8([0, 255]), (40, 40))
    assert pixels_of(save(tmp_path / "a.png", stripes), (8, 8)) == pytest.approx(
        np.full((4, 8), 0.5), abs=0.03
    )


def test_images_keep_their_size_only_for_a_users_model(tmp_path):
    classes(tmp_path)
    assert load(tmp_path, centre_strides=False).size == (6, 8)
    assert load(tmp_path).size == (9, 9)
    for centre_strides in True, False:
        sized = load(tmp_path, size=(12, 20), centre_strides=centre_strides)
        assert sized.size == sized.train.pixels.shape[2:] == (12, 20)


def test_stray_files_and_wrappers_change_nothing(tmp_path):
    classes(tmp_path / "clean")
    root = tmp_path / "messy" / "archive" / "pets"
    classes(root, ("Cat", "DOG"))
    (root / "Cat/3.png").rename(root / "Cat/3.PNG")
    for stray in "Cat/Thumbs.db", "Cat/._1.png", ".DS_Store", "train", "out/results.md":
        (root / stray).parent.mkdir(exist_ok=True)
        (root / stray).write_text("stray")
    (root / "out/results.json").touch()
    for picture in "preview.png", ".cache/a.png", "../../__MACOSX/a.png", "out/curves.png":
        save(root / picture)
    np.savez(root / "statistics.npz", mean=0.5)
    (root / "Cat/loop").symlink_to(root)
    (root / "DOG").rename(tmp_path / "elsewhere")
    (root / "DOG").symlink_to(tmp_path / "elsewhere")
    clean, messy = load(tmp_path / "clean"), load(tmp_path / "messy")
    assert messy.fingerprint == clean.fingerprint and clean.notes == ()
    assert "4 in all" in messy.notes[0] and "preview.png" in messy.notes[0]


@pytest.mark.parametrize(
    "folders,counts",
    [
        (["train"], [18, 2, 4]),
        (["Train", "TEST"], [21, 3, 10]),
        (["training", "val"], [21, 3, 10]),
        (["train", "testing", "valid"], [24, 6, 10]),
        (["training_set", "test_set"], [21, 3, 10]),
        (["seg_train/seg_train", "seg_test/seg_test"], [21, 3, 10]),
        (["TrainData", "Testing Images", "val2017"], [24, 6, 10]),
        (["train/trainset", "train/testset", "train/dev"], [24, 6, 10]),
        (["train", "test", "train_masks"], [21, 3, 10]),
    ],
)
def test_split_folders(tmp_path, folders, counts):
    for folder, count in zip(folders, (12, 5, 3), strict=False):
        classes(tmp_path / folder, ("cat", "dog") if count == 12 else ("Cat", "Dog"), count)
    loaded = load(tmp_path)
    assert [len(s.labels) for s in (loaded.train, loaded.validation, loaded.test)] == counts
    assert loaded.class_names == ("cat", "dog")


def test_splits_inside_the_classes(tmp_path):
    for name in "cat", "dog":
        classes(tmp_path / name, ["train"])
        classes(tmp_path / name, ["test"], count=5)
    assert [(sum(n[:2]), n[2]) for n in load(tmp_path).counts().values()] == [(12, 5)] * 2


@pytest.mark.parametrize(
    "folders",
    [
        "apprentissage/cat apprentissage/dog essai/cat essai/dog",
        "fold1/a/cat fold1/a/dog fold2/b/Cat fold2/b/Dog",
        "train/cat train/dog holdout/dog",
        "training_set/cat training_set/dog unlabelled",
        "train_1/cat train_1/dog train_2/cat train_2/dog test/cat",
        "val/cat val/dog test/cat test/dog",
        "training_set test_set",
        "fold1/train/cat fold1/test/cat fold2/train/cat fold2/test/cat",
    ],
)
def test_splits_that_cannot_be_told_are_refused(tmp_path, folders):
    classes(tmp_path, folders.split(), count=20)
    with pytest.raises(ValueError, match="name (them|it|the one to use) train|has no classes"):
        load(tmp_path)


@pytest.mark.parametrize(
    "folders", ["cat/images dog/images", "cat/a cat/b dog/c", "train/cat/a train/cat/b train/dog/a"]
)
def test_a_class_may_have_folders(tmp_path, folders):
    classes(tmp_path, folders.split())
    assert load(tmp_path).class_names == ("cat", "dog")


@pytest.mark.parametrize(
    "layout",
    [
        "{label}/patient{patient}",
        "{label}/patient{patient}/visit{visit}",
        "{label}/site{label}/patient{patient}",
        "train/{visit}/patient{patient}",  # Each patient is in both classes.
    ],
)
def test_a_subfolder_stays_in_one_split(tmp_path, layout):
    for patient, number in product(range(12), range(4)):
        folder = layout.format(label=patient % 2, patient=patient, visit=number % 2)
        save(tmp_path / folder / f"{number}.png", np.full((2, 2), patient, np.uint8))
    loaded = load(tmp_path)
    patients = [set(part.pixels[:, 0, 0, 0].tolist()) for part in loaded.splits.values()]
    assert list(map(len, patients)) == [7, 2, 3] and len(set.union(*patients)) == 12
    assert all(map(all, loaded.counts().values())) and "kept together" in loaded.notes[0]


def test_too_few_subfolders_are_divided_and_named(tmp_path):
    classes(tmp_path, ["cat/a", "cat/b", "dog/c"])
    (note,) = load(tmp_path).notes
    assert "The classes 'cat' have fewer than 5 subfolders" in note


@pytest.mark.parametrize(
    "names", [("A", "a", "B"), (".22", "9 mm"), ("bullet_train", "car", "test tube"), ("ss", "ß")]
)
def test_odd_class_names_are_kept(tmp_path, names):
    classes(tmp_path / "train", names)
    if len(list((tmp_path / "train").iterdir())) < len(names):
        pytest.skip("this file system ignores case")
    classes(tmp_path / "test", names[1:], count=1)
    counts = load(tmp_path).counts()
    assert (
        list(counts) == list(names) and [n[2] for n in counts.values()] == [0, 1, 1][: len(names)]
    )


@pytest.mark.parametrize("folders", [".", "images", "train test", "train test extra"])
def test_labels_in_a_table_are_not_guessed(tmp_path, folders):
    classes(tmp_path, folders.split(), count=20)
    (tmp_path / "labels.csv").write_text("0.png,cat")
    with pytest.raises(ValueError, match="the table .*labels.csv.*--data MODULE:FUNCTION"):
        load(tmp_path)


@pytest.mark.parametrize("names", [("car", "ship", "train"), ("control", "test", "train")])
def test_a_class_may_be_called_train(tmp_path, names):
    classes(tmp_path, names)
    assert load(tmp_path).classes == 3


def test_a_dark_test_set_is_on_the_same_scale(tmp_path):
    classes(tmp_path / "train")
    save(tmp_path / "test/cat/1.png", GREY // 100)
    assert load(tmp_path).test.pixels.max() < 0.05


def test_a_file_of_images_beside_pictures_is_read_and_named(tmp_path):
    classes(tmp_path)
    np.savez(tmp_path / "a.npz", images=np.stack([GREY, GREY]), labels=[0, 1])
    splits = read(tmp_path)
    assert len(splits.train.labels) == 2 and "a.npz was read" in splits.notes[0]


def test_further_pages_are_named(tmp_path):
    save(tmp_path / "a/1.tif", save_all=True, append_images=[Image.fromarray(COLOUR)])
    assert "first page" in read(tmp_path).notes[0]


def truncated(file):
    file.write_bytes(file.read_bytes()[:-40])


DAMAGE = {
    "cat.3.png cannot be read .not a picture": lambda d: (d / "cat/3.png").write_text("<html>"),
    "cat.4.png cannot be read .not a picture": lambda d: (d / "cat/4.png").write_bytes(b""),
    "cat.3.png cannot be read .*truncated": lambda d: truncated(d / "cat/3.png"),
    "gone.png cannot be read": lambda d: (d / "cat/gone.png").symlink_to(d / "nowhere"),
    "nan.tif cannot be read .*NaN": lambda d: save(d / "cat/nan.tif", GREY * np.float32("nan")),
    "float.tif has signed, 32-bit or floating": lambda d: save(d / "cat/float.tif", mode="F"),
    "cut.tif cannot be read": lambda d: truncated(save(d / "cat/cut.tif", COLOUR)),
    "two.tif has 2": lambda d: tifffile.imwrite(d / "cat/two.tif", DEEP[:, :, :2]),
    "NET is hidden, and has pictures": lambda d: save(d / ".NET/1.png"),
    "no class folders in its test folder": lambda d: save(d / "../test/1.png"),
    "no training image has: 'bird'": lambda d: save(d / "../test/bird/1.png"),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_the_cause_is_named(tmp_path, cause):
    classes(tmp_path / "train")
    DAMAGE[cause](tmp_path / "train")
    with pytest.raises(ValueError, match=cause):
        load(tmp_path)


def test_pictures_with_no_class_folders_serve_only_for_orientation(tmp_path):
    classes(tmp_path, ["."], count=20)
    assert len(load(tmp_path, uses_labels=False).test.labels) == 4
    with pytest.raises(ValueError, match="no classes; put each one's pictures in a folder"):
        load(tmp_path)


def test_too_many_pixels_are_refused_before_any_is_decoded(tmp_path, monkeypatch):
    classes(tmp_path)
    save(tmp_path / "dog/poster.png", np.zeros((2000, 2000), np.uint8))
    monkeypatch.setattr(hardware, "memory_of", lambda device: 1e9)
    assert load(tmp_path, size=(8, 8)).train.pixels.shape[1:] == (1, 8, 8)
    monkeypatch.setattr(Image.Image, "convert", None)
    with pytest.raises(MemoryError, match="25 pictures of 1×2000×2000.*poster.png, so pass --size"):
        load(tmp_path)


def test_the_images_get_the_models_channels(tmp_path):
    classes(tmp_path)
    grey, colour = load(tmp_path), load(tmp_path, colours=3)
    assert torch.equal(colour.train.pixels, grey.train.pixels.expand(-1, 3, -1, -1))
    assert "made RGB" in colour.notes[0] and load(tmp_path, colours=5).channels == 1
    for name in "cat", "dog":
        for file in (tmp_path / name).iterdir():
            save(file, np.eye(3, dtype=np.uint8)[None] * 255)
    made = load(tmp_path, colours=1, centre_strides=False).train.pixels
    assert made[0].flatten().tolist() == pytest.approx([0.299, 0.587, 0.114])
