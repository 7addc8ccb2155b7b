"""Reading a folder of pictures for each class, with or without folders for the splits."""

import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

import numpy as np

from .arrays import SPLITS, Splits, divided, some, split_named
from .files import BY_FUNCTION, HIDDEN, TABLE, is_kind, plain
from .pictures import is_picture, read_pictures
from .sizing import Size

Tree = dict[Path, list[str]]  # For each picture, the folders that lead to it.
# Hidden folders in which programs keep copies of pictures.
OF_PROGRAMS = re.compile(r"(?i)__MACOSX|\.(.*cache|.*thumb|ipynb|trash|apple|picasa|git|venv|_)")
FEWEST_GROUPS = 5  # Of a class, so that a fifth of it can be held out for testing.


def read_folders(root: Path, files: list[Path], size: Size | None) -> Splits:
    tree = {
        file: [unicodedata.normalize("NFC", name) for name in file.relative_to(root).parent.parts]
        for file in filter(is_picture, files)
    }
    table = next((file for file in files if is_kind(file, TABLE)), None)
    trees = _splits(root, tree, table)
    known = list(_branches(trees["train"]))
    sets = {split: _labels(part, known) for split, part in trees.items()}
    found = {name for labels in sets.values() for name in labels.values()}
    classes = sorted(found, key=lambda name: (plain(name), name))
    used = [file for labels in sets.values() for file in labels]
    images, notes = read_pictures(root, used, size)
    if unused := sorted(set(files) - set(used)):
        names = some([str(file.relative_to(root)) for file in unused])
        notes.append(f"These files of {root} were not used, {len(unused):,} in all: {names}.")

    parts = divided(images, {split: np.array([*sets[split].values()]) for split in sets})
    if "test" not in parts and "validation" in parts:
        parts["test"] = parts.pop("validation")
        notes.append("There is no test folder, so the validation folder is the test set.")
    train, test, validation = parts["train"], parts.get("test"), parts.get("validation")
    groups = None if test and validation else _groups(trees["train"], sets["train"], notes)
    return Splits(train, test, validation, tuple(notes), tuple(classes), table, groups=groups)


def _groups(tree: Tree, labels: dict[Path, str], notes: list[str]) -> np.ndarray | None:
    """Each picture's subfolder, such as its patient's, at the first depth that has enough."""
    groups, scattered = {file: str(file) for file in labels}, []
    for name, branch in _branches(tree).items():
        for depth in range(1, 1 + max(map(len, branch.values()))):
            found = {file: "/".join(folders[:depth]) for file, folders in branch.items() if folders}
            if len(set(found.values())) >= FEWEST_GROUPS:
                groups |= found
                break
        else:
            scattered += [name] * (len(set(map(tuple, branch.values()))) > 1)
    if scattered:
        notes.append(
            f"The classes {some(scattered)} have fewer than {FEWEST_GROUPS} subfolders, so the "
            "pictures of one subfolder may be in several splits."
        )
    if len(set(groups.values())) == len(groups):
        return None
    notes.append("The pictures of a class's subfolder were kept together in one split.")
    return np.array(list(groups.values()))


def _branches(tree: Tree) -> dict[str, Tree]:
    """What is in each of the top folders."""
    branches: dict[str, Tree] = {}
    for file, folders in tree.items():
        if folders:
            branches.setdefault(folders[0], {})[file] = folders[1:]
    return branches


def _unwrapped(tree: Tree, classes: Collection[str] = ()) -> Tree:
    """Without the lone folders that unpacking an archive leaves around everything."""
    while len(branches := _branches(tree)) == 1:
        ((name, inside),) = branches.items()
        if not any(inside.values()) or plain(name) in classes:
            break
        tree = inside
    return tree


def _class_names(tree: Tree) -> set[str]:
    return set(map(plain, _branches(_unwrapped(tree))))


def _splits(root: Path, tree: Tree, table: Path | None) -> dict[str, Tree]:
    """The pictures of each split, with the classes as their top folders."""
    tree = _unwrapped(tree)
    below = {split_named(path[1]) if len(path) == 2 else None for path in tree.values() if path}
    if "train" in below and len(below) > 1 and None not in below:  # cat/train and cat/test
        tree = {file: folders[::-1] for file, folders in tree.items()}
    branches = _branches(tree)
    named = {split: [name for name in branches if split_named(name) == split] for split in SPLITS}
    named = {split: names for split, names in named.items() if names}
    has_classes = any(_branches(branches[name]) for name in named.get("train", ()))
    has_others = len(branches) > sum(map(len, named.values()))
    # Beside "car" and "ship", "train" is a class.
    is_class = has_others and not has_classes and not (table and "train" in named)
    if len(named) < 2 or is_class:
        _refuse_unnamed_splits(root, branches)
        return {"train": tree}
    if "train" not in named:
        raise ValueError(f"--data {root} has no training folder; name it train")

    splits: dict[str, Tree] = {}
    for split, names in named.items():
        chosen = [name for name in names if re.fullmatch(SPLITS[split], plain(name))]
        if not chosen and len(names) > 1:
            raise ValueError(f"--data {root} has {some(names)}; name the one to use {split}")
        part = {file: inside for name in chosen or names for file, inside in branches[name].items()}
        splits[split] = _unwrapped(part, _class_names(splits.get("train", {})))
        if has_classes and not _branches(splits[split]):
            raise ValueError(
                f"--data {root} has no class folders in its {split} folder; sort those pictures "
                f"into a folder for each class, pass the training folder alone, or {BY_FUNCTION}"
            )
    return splits


def _refuse_unnamed_splits(root: Path, branches: dict[str, Tree]) -> None:
    """Splits hold the same folders as each other, whatever they are called."""
    inside = {name: _class_names(branch) for name, branch in branches.items()}
    for name, folders in inside.items():
        if len(folders) < 2:
            continue
        file, depth = next(iter(branches[name].items()))
        if plain(file.absolute().parents[len(depth) + 1].name) == "train":
            return
        if split_named(name) or any(folders & inside[other] for other in inside if other != name):
            raise ValueError(
                f"--data {root}: {some(list(branches))} may be splits with the classes "
                f"{some(sorted(folders))}; if they are, name them train, test and validation, "
                "and if they are the classes, put them in one folder named train"
            )


def _labels(tree: Tree, classes: list[str]) -> dict[Path, str]:
    """Each picture's class. One that lies beside the class folders has none, and is left out."""
    for folder in {file.parents[len(folders)] for file, folders in tree.items() if folders}:
        for hidden in folder.iterdir():
            is_passed_over = HIDDEN.match(hidden.name) and not OF_PROGRAMS.match(hidden.name)
            if is_passed_over and any(map(is_picture, hidden.glob("[!.]*"))):
                raise ValueError(
                    f"{hidden} is hidden, and has pictures; if it is a class, name it without "
                    "the dot, and if not, move it away"
                )
    spellings = {plain(name): name for name in classes} | {name: name for name in classes}
    tops = {file: folders[0] for file, folders in tree.items() if folders}
    labels = {f: spellings.get(top) or spellings.get(plain(top), top) for f, top in tops.items()}
    return labels or dict.fromkeys(tree, "")
