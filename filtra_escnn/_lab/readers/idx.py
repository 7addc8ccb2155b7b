"""Reading the four IDX files of MNIST and its kin."""

import gzip
import math
import re
import zlib
from pathlib import Path

import numpy as np

from ..hardware import require_room
from .arrays import Labelled, Splits, labelled, matching, split_named

NAME = re.compile(
    r"(?P<set>.*?)(?P<split>train|t10k|test|val|valid|validation)[-_]"
    r"(?P<part>images|labels)[-_.]idx[13][-_]ubyte(\.gz)?"
)


def set_name(file: Path) -> str | None:
    match = NAME.fullmatch(file.name.lower())
    return match["set"] if match else None


def read(name: str, files: list[Path]) -> Splits:
    found: dict[str, dict[str, Path]] = {"train": {}, "test": {}}
    for file in files:
        if match := NAME.fullmatch(file.name.lower()):
            split = split_named(match["split"]) or "test"
            found.setdefault(split, {}).setdefault(match["part"], file)

    def one(split: str, pair: dict[str, Path]) -> Labelled:
        for part, rank in ("images", 3), ("labels", 1):
            if part not in pair:
                stem = name + ("t10k" if split == "test" and not name else split)
                raise ValueError(f"{files[0].parent} is missing {stem}-{part}-idx{rank}-ubyte")
        images, labels = _array(pair["images"], dimensions=3), _array(pair["labels"], dimensions=1)
        if name.startswith("emnist"):
            images = images.swapaxes(1, 2)
        return labelled(f"{pair['images']} with {pair['labels'].name}", images, labels)

    return matching(files[0].parent, {split: one(split, pair) for split, pair in found.items()})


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
