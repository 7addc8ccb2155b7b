"""Finding the files under a folder, and saying what those are that no reader takes."""

import os
import re
import unicodedata
from pathlib import Path

HIDDEN = re.compile(r"\.(?!\d)|__MACOSX")  # ".22" is a name.
BY_FUNCTION = (
    "read it in a function that returns torch Datasets for training and testing, "
    "and pass --data MODULE:FUNCTION"
)
ARCHIVE, TABLE = "an archive", "a table"
SUFFIXES = {
    "HDF5": ".h5 .hdf5 .hdf",
    "a pickle": ".pkl .pickle .p",
    "saved by torch": ".pt .pth",
    "a single array": ".npy",
    "a MATLAB file": ".mat",
    "a medical scan": ".dcm .nii .nii.gz",
    "a database of records": ".tfrecord .tfrecords .mdb .arrow .parquet",
    "a picture in another format": ".heic .avif .jp2 .jxl .svg .exr .fits",
    TABLE: ".csv .tsv .csv.gz .xlsx .xls .json .jsonl",
    ARCHIVE: ".zip .tar .tar.gz .tgz .tar.bz2 .tar.xz .7z .rar",
}
SIGNATURES = {"HDF5": rb"\x89HDF", "a pickle": rb"\x80[\x02-\x05]"}


def plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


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
        folders[:] = [name for name in folders if not HIDDEN.match(name)]
        files += [folder / name for name in names if not HIDDEN.match(name)]
    return sorted(files, key=lambda file: (list(map(plain, file.parts)), file))


def is_kind(file: Path, kind: str) -> bool:
    if kind in SIGNATURES and file.is_file():
        with file.open("rb") as raw:
            if re.match(SIGNATURES[kind], raw.read(4)):
                return True
    return file.name.lower().endswith(tuple(SUFFIXES[kind].split()))


def refusal(path: Path, files: list[Path]) -> ValueError:
    """For files among which there is no data set."""
    for kind in SUFFIXES:
        if file := next((file for file in files if is_kind(file, kind)), None):
            way = f"unpack {file.name}" if kind == ARCHIVE else BY_FUNCTION
            return ValueError(f"{file} is {kind}, which --data does not read; {way}")
    return ValueError(
        f"--data {path} has no data set that can be read; use a folder of pictures for each class, "
        "IDX files such as train-images-idx3-ubyte, .amat files, CIFAR's batches or an .npz, "
        f"or {BY_FUNCTION}"
    )
