"""Reading CIFAR-10 and CIFAR-100. The Python version is pickled, yet nothing in it is run."""

import pickle
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..memory import require_room
from .arrays import Labelled, Splits, files_by_name, labelled

BATCHES = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
BINARY = "CIFAR-10, binary"
# The files of each version. The last one is the test set.
VERSIONS = {
    BINARY: [f"{batch}.bin" for batch in BATCHES],
    "CIFAR-10": BATCHES,
    "CIFAR-100": ["train", "test"],
}
SHAPE, PIXELS = (-1, 3, 32, 32), 3 * 32 * 32


def set_name(file: Path) -> str | None:
    name = next((name for name, files in VERSIONS.items() if file.name.lower() in files), None)
    if name == "CIFAR-100":  # Any file may be called "train".
        with file.open("rb") as raw:
            return name if raw.read(1) == pickle.PROTO else None
    return name


def read(folder: Path, name: str) -> Splits:
    present = files_by_name(folder)
    for spelling in VERSIONS[name]:
        if spelling not in present:
            raise ValueError(f"{folder} is missing {spelling}")
    files = [present[spelling] for spelling in VERSIONS[name]]
    sizes = [file.stat().st_size for file in files]
    require_room(f"the batches in {folder}", sum(sizes), "use those of CIFAR itself")
    if name == BINARY:
        shortest = [max(sizes[:-1])] * (len(files) - 1) + [1]
        *train, test = map(_binary_batch, files, shortest)
    else:
        *train, test = map(_pickled_batch, files)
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

    def __init__(self, *arguments: object) -> None:
        self.given = arguments

    def __setstate__(self, state: tuple[object, ...]) -> None:
        self.given += state

    def pixels(self) -> np.ndarray:
        """An array's values are the longest string of bytes that it was given."""
        values = max((part for part in self.given if isinstance(part, bytes | bytearray)), key=len)
        shape = len(values) // PIXELS, PIXELS
        if shape not in self.given or any(part is True or part == "F" for part in self.given):
            raise ValueError(f"its images are not rows of {PIXELS} bytes")
        return np.frombuffer(values, np.uint8).reshape(SHAPE)


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Callable[..., object]:
        if (module, name) == ("_codecs", "encode"):  # Python 3 writes bytes so, in protocol 2.
            return lambda text, _: text.encode("latin1")
        if module.partition(".")[0] == "numpy":
            return _Inert
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def _pickled_batch(file: Path) -> Labelled:
    try:
        with file.open("rb") as raw:
            entries = _InertUnpickler(raw, encoding="bytes").load().items()
        batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in entries}
        images = batch["data"].pixels()
        labels = np.fromiter(batch["fine_labels" if "fine_labels" in batch else "labels"], int)
    except Exception as error:  # A damaged pickle can raise anything.
        raise ValueError(
            f"{file} is truncated, damaged or not a batch of CIFAR "
            f"({type(error).__name__}: {error}); download it again"
        ) from None
    return labelled(str(file), images, labels, "first")
