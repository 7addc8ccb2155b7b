"""Reading labelled images from an .npz file. It is never unpickled, so it cannot run code."""

import re
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile

from ..memory import require_room
from .arrays import Splits, labelled, require_same_images

IMAGES, LABELS = ("images", "x"), ("labels", "y")


def names_images(file: Path) -> bool:
    """Whether it is a data set, and not some other file of arrays."""
    if not zipfile.is_zipfile(file):
        return False
    with np.load(file) as archive:
        return all(_training_names(archive.files))


def read(file: Path, channels: str | None) -> Splits:
    if not zipfile.is_zipfile(file):
        raise ValueError(f"{file} is truncated, or is not an .npz file")
    with np.load(file) as archive:
        names = archive.files
        train = _training_names(names)
        test = [_find(names, "test", words) for words in (IMAGES, LABELS)]
        if not all(train):
            raise ValueError(f"{file} has the arrays {names}; name them 'images' and 'labels'")
        sizes = {i.filename.removesuffix(".npy"): i.file_size for i in archive.zip.infolist()}
        unpacked = sum(sizes[name] for name in train + test if name)
        require_room(f"the arrays of {file}", unpacked, "save fewer or smaller images")
        unused = [name for name in names if name not in train + test]
        strays = [name for name in unused if "test" in name.lower()]
        if any(test) != all(test) or not any(test) and _has_images(archive, strays, train[0]):
            raise ValueError(
                f"{file} has the arrays {names}; name both arrays of its test set, "
                "as 'test_images' and 'test_labels'"
            )
        sets = [
            labelled(str(file), _array(file, archive, x), _array(file, archive, y), channels)
            for x, y in filter(all, (train, test))
        ]
    if all(test):
        require_same_images(file, sets[0].images, sets[1].images)
    notes = (f"These arrays of {file} were not used: {', '.join(unused)}.",) if unused else ()
    return Splits(sets[0], sets[1] if all(test) else None, notes)


def _training_names(names: list[str]) -> list[str]:
    return [_find(names, "train", words) or _find(names, "", words) for words in (IMAGES, LABELS)]


def _find(names: list[str], split: str, words: tuple[str, ...]) -> str:
    """The name that joins the split to one of the words, as x_test and TestImages do, or ""."""
    for word in words:
        spelling = re.compile(rf"{split}[-_ .]?{word}|{word}[-_ .]?{split}", re.IGNORECASE)
        found = list(filter(spelling.fullmatch, names))
        if len(found) > 1:
            raise ValueError(f"the arrays {found} have names that mean the same; keep one of them")
        if found:
            return found[0]
    return ""


def _has_images(archive: NpzFile, names: list[str], images: str) -> bool:
    """Whether one of the named arrays has entries of the images' shape."""
    for name in names:
        with suppress(ValueError):  # Objects are no images.
            if np.shape(archive[name])[1:] == archive[images].shape[1:]:
                return True
    return False


def _array(file: Path, archive: NpzFile, name: str) -> np.ndarray:
    try:
        return np.asarray(archive[name])
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{file}: {name!r} cannot be read ({error}); save plain arrays of numbers or text"
        ) from None
