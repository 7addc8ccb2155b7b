"""Reading a folder of pictures for each class, with or without train and test above them."""

import math
import os
import unicodedata
from pathlib import Path

import numpy as np
import torch

from ..memory import require_room
from .arrays import Labelled, Splits, some
from .pictures import SUFFIXES, opened, read_picture
from .sizing import Size, padded, with_channels

SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation"), "validation")

Tree = dict[Path, list[str]]  # For each picture, the folders that lead to it.


def visible_files(root: Path) -> list[Path]:
    """Links are followed. Hidden files and this program's own reports are left out."""

    def fail(error: OSError) -> None:
        raise error

    files = []
    for place, folders, names in os.walk(root, onerror=fail, followlinks=True):
        folder = Path(place)
        is_report = {"results.json", "results.md"} <= set(names)
        is_loop = any(map(folder.samefile, folder.parents[: len(folder.relative_to(root).parts)]))
        if is_loop or (is_report and folder != root):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        files += [folder / name for name in names if not name.startswith(".")]
    return sorted(files, key=lambda file: (list(map(_plain, file.parts)), file))


def is_picture(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES


def read_folders(root: Path, files: list[Path], size: Size | None) -> Splits:
    tree = {f: list(map(_plain, f.relative_to(root).parent.parts)) for f in files if is_picture(f)}
    sets = {split: _classes(part) for split, part in _splits(root, _unwrapped(tree)).items()}
    used = [file for labels in sets.values() for file in labels]
    images, notes = _stacked(root, used, size)
    if unused := sorted(set(files) - set(used)):
        names = some([str(file.relative_to(root)) for file in unused])
        notes.append(f"These files of {root} were not used, {len(unused):,} in all: {names}.")

    parts, start = {}, 0
    for split, labels in sets.items():
        parts[split] = Labelled(images[start : start + len(labels)], np.array([*labels.values()]))
        start += len(labels)
    if "test" not in parts and "validation" in parts:
        parts["test"] = parts.pop("validation")
        notes.append("There is no test folder, so the validation folder is the test set.")
    return Splits(parts["train"], parts.get("test"), tuple(notes), parts.get("validation"))


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _by_top_folder(tree: Tree) -> dict[str, Tree]:
    branches: dict[str, Tree] = {}
    for file, folders in tree.items():
        if folders:
            branches.setdefault(folders[0], {})[file] = folders[1:]
    return branches


def _unwrapped(tree: Tree) -> Tree:
    """Without the lone folders that unpacking an archive leaves around everything."""
    while len(branches := _by_top_folder(tree)) == 1:
        (inside,) = branches.values()
        if not any(inside.values()):
            break
        tree = inside
    return tree


def _splits(root: Path, tree: Tree) -> dict[str, Tree]:
    branches = _by_top_folder(tree)
    splits: dict[str, Tree] = {}
    for name in sorted(branches.keys() & SPLITS):
        splits.setdefault(SPLITS[name], {}).update(branches[name])
    # Beside "car" and "ship", "train" is a class.
    is_class = not any(splits.get("train", {}).values()) and branches.keys() - SPLITS
    if "train" not in splits or len(splits) == 1 or is_class:
        return {"train": tree}
    for split, part in splits.items():
        if not any(part.values()) and any(splits["train"].values()):
            raise ValueError(
                f"--data {root} has no class folders in its {split} folder; sort those pictures "
                "into a folder for each class, or pass the training folder alone"
            )
    return splits


def _classes(tree: Tree) -> dict[Path, str]:
    """Each picture's class. One that lies beside the class folders has none, and is left out."""
    classes = {file: folders[0] for file, folders in tree.items() if folders}
    return classes or dict.fromkeys(tree, "")


def _stacked(root: Path, files: list[Path], size: Size | None) -> tuple[np.ndarray, list[str]]:
    """Every picture, in the middle of a frame that holds the largest."""
    sizes, is_colour = {}, False
    for file in files:  # Only the headers are read.
        with opened(file) as image:
            sizes[file] = image.size[::-1]
            is_colour |= image.mode[0] not in "1LIF"
    largest = max(files, key=lambda file: math.prod(sizes[file]))

    def frame(channels: int, sides: list[Size]) -> Size:
        height, width = size or map(max, zip(*sides, strict=True))
        what = f"--data {root}: {len(files):,} pictures of {channels}×{height}×{width}"
        advice = "use a smaller --size" if size else f"the largest is {largest}, so pass --size"
        require_room(what, 4 * len(files) * channels * height * width, advice)
        return height, width

    frame(3 if is_colour else 1, list(sizes.values()))
    pictures = {file: read_picture(file, size) for file in files}
    kinds = {picture.has_white: file for file, picture in pictures.items()}
    if len(kinds) > 1:
        raise ValueError(
            f"{kinds[False]} has signed, 32-bit or floating-point pixels, whose scale is not "
            f"known, and {kinds[True]} has not; save them all in one way"
        )
    # EXIF may have turned some of them.
    sides = [(p.pixels.shape[2], p.pixels.shape[3]) for p in pictures.values()]
    channels = max(picture.pixels.shape[1] for picture in pictures.values())
    height, width = frame(channels, sides)
    darkest = min(float(picture.pixels.min()) for picture in pictures.values())
    images = torch.empty(len(files), channels, height, width)
    for row, picture in zip(images, pictures.values(), strict=True):
        row[:] = padded(with_channels(picture.pixels, channels), (height, width), darkest)[0]

    notes = []
    if smaller := sum(side != (height, width) for side in sides):
        notes.append(f"{smaller:,} of the pictures were padded to {height}×{width}.")
    if paged := [str(file) for file, picture in pictures.items() if picture.pages > 1]:
        notes.append(
            f"Only the first page was read of these, {len(paged):,} in all: {some(paged)}."
        )
    return images.numpy(), notes
