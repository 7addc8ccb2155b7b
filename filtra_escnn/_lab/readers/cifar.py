"""Reading CIFAR-10 and CIFAR-100. The Python version is pickled, yet nothing in it is run."""

import pickle
import re
from collections.abc import Callable
from numbers import Real
from pathlib import Path
from typing import TypeAlias

import numpy as np

from ..hardware import require_room
from .arrays import Labelled, Splits, labelled, some
from .files import BY_FUNCTION, is_kind

BATCHES = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
BINARY = "binary CIFAR-10"
# The files of each version. The last one is the test set.
VERSIONS = {
    BINARY: [f"{batch}.bin" for batch in BATCHES],
    "CIFAR-10": BATCHES,
    "CIFAR-100": ["train", "test"],
}
SHAPE, PIXELS = (-1, 3, 32, 32), 3 * 32 * 32
Pickled: TypeAlias = "bytes | bytearray | str | int | tuple[int, ...] | dict | _Inert | None"


def set_name(file: Path) -> str | None:
    spelling = re.sub(r"\d+", "1", file.name.lower())  # Further batches must not go unnoticed.
    name = next((name for name, files in VERSIONS.items() if spelling in files), None)
    # Any file may be called "train".
    return None if name == "CIFAR-100" and not is_kind(file, "a pickle") else name


def read(name: str, files: list[Path]) -> Splits:
    folder, found = files[0].parent, {file.name.lower(): file for file in files}
    sizes = {spelling: file.stat().st_size for spelling, file in found.items()}
    require_room(f"the batches in {folder}", sum(sizes.values()), "use those of CIFAR itself")
    batches = {}
    for spelling, file in found.items():
        if spelling not in VERSIONS[name]:
            raise ValueError(f"{file} is a batch that CIFAR does not have; {BY_FUNCTION}")
        shortest = max(sizes[other] for other in sizes if other[:4] == spelling[:4])
        is_binary = name == BINARY
        batches[spelling] = _binary_batch(file, shortest) if is_binary else _pickled_batch(file)
    if missing := [spelling for spelling in VERSIONS[name] if spelling not in batches]:
        raise ValueError(f"{folder} is missing {missing[0]}; if it is not {name}, {BY_FUNCTION}")
    *train, test = (batches[spelling] for spelling in VERSIONS[name])
    return Splits(Labelled(*map(np.concatenate, zip(*train, strict=True))), test)


def _binary_batch(file: Path, shortest: int) -> Labelled:
    values = np.fromfile(file, np.uint8)
    if len(values) % (1 + PIXELS) or len(values) < max(shortest, 1):
        raise ValueError(f"{file} is truncated or damaged: it has {len(values)} bytes")
    records = values.reshape(-1, 1 + PIXELS)
    if records[:, 0].max() > 9:
        raise ValueError(f"{file} has a label above 9, so it is not a batch of CIFAR-10")
    return Labelled(records[:, 1:].reshape(SHAPE), records[:, 0])


class _Inert:
    """Stands in for whatever numpy would have made, and only keeps what it is given."""

    def __init__(self, *arguments: Pickled) -> None:
        self.given = arguments

    def __setstate__(self, state: tuple[Pickled, ...]) -> None:
        self.given += state

    def pixels(self) -> np.ndarray:
        """An array's values are the longest string of bytes that it was given."""
        strings = [part for part in self.given if isinstance(part, bytes | bytearray)]
        values = max(strings, key=len, default=b"")
        shape = len(values) // PIXELS, PIXELS
        if shape not in self.given or any(part is True or part == "F" for part in self.given):
            raise ValueError(f"its images are not rows of {PIXELS} bytes")
        return np.frombuffer(values, np.uint8).reshape(SHAPE)


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Callable[..., Pickled]:
        if (module, name) == ("_codecs", "encode"):  # Python 3 writes bytes so, in protocol 2.
            return lambda text, _: text.encode("latin1")
        if module.partition(".")[0] == "numpy":
            return _Inert
        raise ValueError(f"it asks to run {module}.{name}")


def _pickled_batch(file: Path) -> Labelled:
    try:
        with file.open("rb") as raw:
            images, labels = _contents(_InertUnpickler(raw, encoding="bytes").load())
    except ValueError as error:
        raise ValueError(
            f"{file} is a pickle, but not a batch of CIFAR ({error}); {BY_FUNCTION}"
        ) from None
    except Exception as error:  # A damaged pickle can raise anything.
        raise ValueError(
            f"{file} is truncated or damaged, or holds more than CIFAR's arrays and lists; "
            f"fetch it again, or {BY_FUNCTION}"
        ) from error
    return labelled(str(file), images, labels, "first")


def _contents(batch: Pickled) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(batch, dict):
        raise ValueError("it holds no dict")
    named = {key.decode() if isinstance(key, bytes) else key: batch[key] for key in batch}
    images, labels = named.get("data"), named.get("fine_labels", named.get("labels"))
    if not isinstance(images, _Inert):
        raise ValueError(f"it has no array named 'data' among {some(list(named))}")
    if not isinstance(labels, list | tuple) or not all(isinstance(n, Real) for n in labels):
        raise ValueError(f"it has no list of numbers named 'labels' among {some(list(named))}")
    return images.pixels(), np.array(labels, int)
