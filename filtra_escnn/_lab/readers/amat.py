"""Reading rotated MNIST's .amat files: a line of text for each image, with the label last."""

import codecs
import math
import re
from pathlib import Path

import numpy as np

from ..memory import require_room
from .arrays import Labelled, Splits, files_by_name, labelled, require_same_images

NAME = re.compile(r"(?P<set>.*?)[-_ .]?(?P<split>train(?:[-_]valid)?|valid|test)?\.amat")


def set_name(file: Path) -> str | None:
    match = NAME.fullmatch(file.name.lower())
    return match["set"] if match else None


def read(folder: Path, name: str) -> Splits:
    files: dict[str, Path] = {}
    for spelling, file in files_by_name(folder).items():
        if (match := NAME.fullmatch(spelling)) and match["set"] == name:
            split = (match["split"] or "train")[:5]
            if files.setdefault(split, file) != file:
                raise ValueError(f"{files[split]} and {file.name} are both for training; keep one")
    if "train" not in files:
        raise ValueError(f"{folder} is missing {name}_train_valid.amat")
    # A value takes two bytes or more in the file, and four in memory.
    size = 2 * sum(file.stat().st_size for file in files.values())
    require_room(f"the .amat files in {folder}", size, "save the images as an .npz")
    parts = {split: _images(file) for split, file in files.items()}
    for part in parts.values():
        require_same_images(folder, parts["train"].images, part.images)
    return Splits(parts["train"], parts.get("test"), (), parts.get("valid"), "rot" not in name)


def _images(file: Path) -> Labelled:
    with file.open("rb") as raw:
        is_wide = raw.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    rows: list[np.ndarray] = []
    with file.open(encoding="utf-16" if is_wide else "utf-8-sig", errors="replace") as text:
        for number, line in enumerate(text, start=1):
            if not (words := line.partition("#")[0].split()):
                continue
            try:
                rows.append(np.array(words, np.float32))
            except ValueError as error:
                raise ValueError(f"{file}, line {number}: {str(error)[:80]}") from None
            pixels = len(words) - 1
            if len(words) != len(rows[0]) or not pixels or math.isqrt(pixels) ** 2 != pixels:
                raise ValueError(
                    f"{file}, line {number}, has {len(words)} numbers; give every line the pixels "
                    "of a square image of one size and then its label, which is 785 for 28×28"
                )
    if not rows:
        raise ValueError(f"{file} is empty")
    table = np.stack(rows)
    return labelled(str(file), table[:, :-1], table[:, -1])
