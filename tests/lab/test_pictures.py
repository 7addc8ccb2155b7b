"""Folders of pictures, as people really save them."""

import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from filtra_escnn._lab import memory
from filtra_escnn._lab.readers import read
from filtra_escnn._lab.readers.pictures import read_picture
from filtra_escnn._lab.train.data import load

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


def deep_png(pixels):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    colour_type = {2: 4, 3: 2, 4: 6}[pixels.shape[2]]
    rows = pixels.astype(">u2").view(np.uint8).reshape(6, -1)
    step = 2 * pixels.shape[2]
    filtered = np.hstack(
        [np.ones((6, 1), np.uint8), rows[:, :step], rows[:, step:] - rows[:, :-step]]
    )
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 8, 6, 16, colour_type, 0, 0, 0))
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
@pytest.mark.parametrize("orientation,turns", [(3, 2), (6, 1), (8, 3)])
def test_exif_turns_a_picture_upright(tmp_path, name, orientation, turns):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    options = {"quality": 100} if name == "a.jpg" else {}
    file = save(tmp_path / name, np.rot90(GREY, turns), exif=exif, **options)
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
    ],
)
def test_split_folders(tmp_path, folders, counts):
    for folder, count in zip(folders, (12, 5, 3), strict=False):
        classes(tmp_path / folder, ("cat", "dog") if count == 12 else ("Cat", "Dog"), count)
    loaded = load(tmp_path)
    assert [len(s.labels) for s in (loaded.train, loaded.validation, loaded.test)] == counts
    assert loaded.classes == 2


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
    monkeypatch.setattr(memory, "memory_of", lambda device: 1e9)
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
