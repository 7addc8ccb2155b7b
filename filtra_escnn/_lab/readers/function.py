"""Reading the torch Datasets that a user's function returns."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from ..hardware import require_room
from ..users_code import failure_named, generators_kept, imported, seed_all
from .arrays import SPLITS, Labelled, Splits, divided, labelled, matching, split_named
from .pictures import from_pillow
from .sizing import Size, as_floats, fitted, fitted_sides, stacked

Example: TypeAlias = tuple[torch.Tensor | np.ndarray | Image.Image, ArrayLike]


def read_function(name: str, channels: str | None, size: Size | None, dimensions: int) -> Splits:
    source, taken = f"--data {name}", 0
    images: dict[str, torch.Tensor] = {}
    labels: dict[str, list[np.ndarray]] = {}
    with generators_kept():
        seed_all(0)  # A random split or crop is the same each time, so that runs resume.
        for split, dataset in _datasets(source, name).items():
            for index, example in enumerate(_examples(source, split, dataset)):
                place = f"item {index} of the {split} set"
                one = _labelled(f"{source}, {place}", example, channels, dimensions)
                pixels = torch.from_numpy(as_floats(one.images))
                sides = fitted_sides(pixels.shape[2:], size)
                taken += pixels.itemsize * pixels.shape[1] * math.prod(sides)
                require_room(f"{source}, up to {place},", taken, "use a smaller --size")
                images[place] = fitted(pixels, size)
                labels.setdefault(split, []).append(one.labels)
            if split not in labels:
                raise ValueError(f"{source} has an empty {split} set; fill it, or leave it out")
    stack, notes = stacked(source, images, size)
    parts = divided(stack, {split: np.concatenate(labels[split]) for split in labels})
    return matching(source, parts)._replace(notes=tuple(notes))


def _labelled(source: str, example: Example, channels: str | None, dimensions: int) -> Labelled:
    image, label = example
    if isinstance(image, Image.Image):
        if dimensions == 3:
            raise ValueError(f"{source} is a picture, and the model takes volumes; use an array")
        image, channels = from_pillow(image).pixels[0], "first"
    pixels, labels = (
        value.numpy(force=True) if isinstance(value, torch.Tensor) else np.asarray(value)
        for value in (image, label)
    )
    return labelled(source, pixels[None], labels[None], channels, dimensions)


def _datasets(source: str, name: str) -> dict[str, Dataset[Example]]:
    function = imported("--data", name)
    with failure_named(f"{source} fails"):
        returned: object = function()
    if isinstance(returned, Sequence) and 0 < len(returned) <= len(SPLITS):
        returned = dict(zip(SPLITS, returned, strict=False))
    named = returned if isinstance(returned, Mapping) else {"train": returned}
    datasets: dict[str, Dataset[Example]] = {}
    for key, dataset in named.items():
        if not isinstance(dataset, Dataset):
            raise TypeError(
                f"{source} returns a {type(dataset).__name__} in place of a torch Dataset; return "
                "one for training, one for testing and, if there is one, one for validation"
            )
        datasets[split_named(str(key)) or ""] = dataset
    if "" in datasets or "train" not in datasets or len(datasets) < len(named):
        raise ValueError(f"{source} returns the keys {list(named)}; use those of {list(SPLITS)}")
    return datasets


def _examples(source: str, split: str, dataset: Dataset[Example]) -> Iterator[Example]:
    with failure_named(f"{source}: reading the {split} set fails"):
        for example in DataLoader(dataset, batch_size=None, collate_fn=lambda example: example):
            if not isinstance(example, tuple | list) or len(example) != 2:
                raise TypeError(f"an item is a {type(example).__name__}, and not (image, label)")
            yield example[0], example[1]
