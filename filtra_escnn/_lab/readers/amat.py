"""Reading rotated MNIST's .amat files: a line of text for each image, with the label last."""

import codecs
import math
import re
from pathlib import Path

import numpy as np

from ..hardware import require_room
from .arrays import Labelled, Splits, labelled, matching, split_named

NAME = re.compile(
    r"(?P<set>.*?)[-_ .]?(?P<split>train(?:[-_]valid)?|valid(?:ation)?|(?<![a-z])val|test)?\.amat"
)
# The variants of MNIST keep both in one file, with the validation images last.
TRAINING_IMAGES, VALIDATION_IMAGES = 10_000, 2_000


def set_name(file: Path) -> str | None:
    match = NAME.fullmatch(file.name.lower())
    return match["set"] if match else None


def read(name: str, files: list[Path]) -> Splits:
    folder, found = files[0].parent, dict[str, Path]()
    for file in files:
        split = split_named(file.stem.lower().removeprefix(name)) or "train"
        if found.setdefault(split, file) != file:
            raise ValueError(f"{found[split]} and {file.name} are both the {split} set; keep one")
    if "train" not in found:
        raise ValueError(f"{folder} is missing {name}_train_valid.amat")
    # A value takes eight bytes in memory, and seldom fewer than four in the file.
    size = 2 * sum(file.stat().st_size for file in files)
    require_room(f"the .amat files in {folder}", size, "save the images as an .npz")
    parts = {split: _images(file) for split, file in found.items()}
    images, labels = parts["train"]
    has_both = "mnist" in name and len(labels) == TRAINING_IMAGES + VALIDATION_IMAGES
    if has_both and "validation" not in parts:
        parts["train"] = Labelled(images[:TRAINING_IMAGES], labels[:TRAINING_IMAGES])
        parts["validation"] = Labelled(images[TRAINING_IMAGES:], labels[TRAINING_IMAGES:])
    return matching(folder, parts)._replace(is_upright="rot" not in name)


def _images(file: Path) -> Labelled:
    with file.open("rb") as raw:
        is_wide = raw.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    rows: list[np.ndarray] = []
    with file.open(encoding="utf-16" if is_wide else "utf-8-sig", errors="replace") as text:
        for number, line in enumerate(text, start=1):
            if not (words := line.partition("#")[0].split()):
                continue
            try:
                rows.append(np.array(words, float))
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
