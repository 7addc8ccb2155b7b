"""Reading labelled images from an .npz file. It is never unpickled, so it cannot run code."""

import re
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile

from ..hardware import require_room
from .arrays import SPLITS, Splits, labelled, matching, split_named
from .files import BY_FUNCTION


def set_name(file: Path) -> str | None:
    return file.name if file.suffix.lower() == ".npz" else None


def names_images(file: Path) -> bool:
    """Whether it is a data set, and not some other file of arrays."""
    if not zipfile.is_zipfile(file):
        return False
    with np.load(file) as archive:
        return all(_pair(archive.files, "train"))


def read(file: Path, channels: str | None, dimensions: int) -> Splits:
    if not zipfile.is_zipfile(file):
        raise ValueError(f"{file} is truncated, or is not an .npz file")
    with np.load(file) as archive:
        names = archive.files
        pairs = {split: _pair(names, split) for split in SPLITS}
        if not all(pairs["train"]):
            raise ValueError(
                f"{file} has the arrays {names}; name them 'images' and 'labels', or {BY_FUNCTION}"
            )
        used = [array for pair in pairs.values() for array in pair if array]
        sizes = {i.filename.removesuffix(".npy"): i.file_size for i in archive.zip.infolist()}
        unpacked = sum(sizes[array] for array in used)
        require_room(f"the arrays of {file}", unpacked, "save fewer or smaller images")
        parts = {}
        for split, (x, y) in pairs.items():
            strays = [array for array in names if split in (split_named(array) or array.lower())]
            if x and y:
                arrays = _array(file, archive, x), _array(file, archive, y)
                parts[split] = labelled(str(file), *arrays, channels, dimensions)
            elif x or y or _has_images(archive, strays, pairs["train"][0]):
                raise ValueError(
                    f"{file} has the arrays {names}; name both arrays of its {split} set, "
                    f"as '{split}_images' and '{split}_labels'"
                )
    unused = ", ".join(array for array in names if array not in used)
    notes = (f"These arrays of {file} were not used: {unused}.",) if unused else ()
    return matching(file, parts)._replace(notes=notes)


def _pair(names: list[str], split: str) -> tuple[str, str]:
    """The names of a split's images and labels, such as x_test and TestLabels, or "" for none."""

    def find(*words: str) -> str:
        joined = [f"({SPLITS[split]})[-_ .]?{w}|{w}[-_ .]?({SPLITS[split]})" for w in words]
        for spelling in [*joined, *(words if split == "train" else ())]:
            found = [name for name in names if re.fullmatch(spelling, name, re.IGNORECASE)]
            if len(found) > 1:
                raise ValueError(f"the arrays {found} have names that mean the same; keep one")
            if found:
                return found[0]
        return ""

    return find("images", "x"), find("labels", "y")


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
