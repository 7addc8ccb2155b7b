"""Reading the four IDX files of MNIST and its kin."""

import gzip
import math
import re
import zlib
from pathlib import Path

import numpy as np

from ..memory import require_room
from .arrays import Labelled, Splits, files_by_name, labelled, require_same_images

NAME = re.compile(
    r"(?P<set>.*?)(?P<split>train|t10k|test)[-_](?P<part>images|labels)[-_.]idx[13][-_]ubyte(\.gz)?"
)
PARTS = [(split, part) for split in ("train", "test") for part in ("images", "labels")]


def set_name(file: Path) -> str | None:
    match = NAME.fullmatch(file.name.lower())
    return match["set"] if match else None


def read(folder: Path, name: str) -> Splits:
    files: dict[tuple[str, str], Path] = {}
    for spelling, file in files_by_name(folder).items():
        if (match := NAME.fullmatch(spelling)) and match["set"] == name:
            files.setdefault((match["split"].replace("t10k", "test"), match["part"]), file)
    for split, part in PARTS:
        if (split, part) not in files:
            spelled = "t10k" if split == "test" and not name else split
            rank = 3 if part == "images" else 1
            raise ValueError(f"{folder} is missing {name}{spelled}-{part}-idx{rank}-ubyte")

    def one(split: str) -> Labelled:
        image_file, label_file = files[split, "images"], files[split, "labels"]
        images = _array(image_file, dimensions=3)
        if name.startswith("emnist"):
            images = images.swapaxes(1, 2)
        return labelled(f"{image_file} with {label_file.name}", images, _array(label_file, 1))

    train, test = one("train"), one("test")
    require_same_images(folder, train.images, test.images)
    return Splits(train, test)


def _array(file: Path, dimensions: int) -> np.ndarray:
    with file.open("rb") as raw:
        # Not by the name: browsers unpack a download and leave its ".gz".
        stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        try:
            header = stream.read(4 + 4 * dimensions)
            if len(header) < 4 + 4 * dimensions or header[:4] != bytes([0, 0, 8, dimensions]):
                kind = "images" if dimensions == 3 else "labels"
                raise ValueError(f"{file} does not start as an IDX file of {kind} does")
            shape = np.frombuffer(header, ">u4", offset=4).tolist()
            require_room(f"{file}, of shape {shape},", math.prod(shape), "use a smaller one")
            values = stream.read(math.prod(shape) + 1)
        except (EOFError, OSError, zlib.error) as error:
            raise ValueError(f"{file} is truncated or damaged ({error})") from None
    if len(values) != math.prod(shape):
        found = "more" if len(values) > math.prod(shape) else len(values)
        raise ValueError(
            f"{file} is truncated or damaged: its header promises {math.prod(shape)} values, "
            f"and it has {found}"
        )
    return np.frombuffer(values, np.uint8).reshape(shape)
