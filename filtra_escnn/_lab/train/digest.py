"""Telling whether a user's model has changed, wherever its code lies."""

import hashlib
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from ..._hosts import HOST_NAMES

# Every model imports these, so the user's imports are not followed into them.
LIBRARIES = {"filtra_escnn", "torch", "numpy", "scipy", *HOST_NAMES, *sys.stdlib_module_names}
NOT_THE_USERS = Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[2]
IMPORT = re.compile(r"^\s*from\s+(\w+)|^\s*import\s+(.*)", re.MULTILINE)


@contextmanager
def noting(executed: set[str]) -> Iterator[None]:
    """Add the files whose code runs. One that is loaded by its path is not in `sys.modules`."""
    earlier = sys.gettrace()
    sys.settrace(lambda frame, *_: executed.add(frame.f_code.co_filename))
    try:
        yield
    finally:
        sys.settrace(earlier)


def digest(model: torch.nn.Module, package: str, executed: set[str]) -> str:
    """Of the user's code and the model's structure, so that an edited model is trained anew."""
    hashed = hashlib.sha256()
    for file in _files(package, executed):
        hashed.update(file.read_bytes())
    for name, part in model.named_modules():
        settings = part.extra_repr() if type(part).__module__.startswith("torch.") else ""
        shapes = [list(parameter.shape) for parameter in part.parameters(recurse=False)]
        hashed.update(f"{name} {type(part).__name__} {settings} {shapes}".encode())
    return hashed.hexdigest()[:12]


def _files(package: str, executed: set[str]) -> list[Path]:
    """All loaded code that is not installed, and the installed packages that it imports."""
    loaded: dict[str, list[Path]] = {}
    for name, module in sorted(sys.modules.copy().items()):
        file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        if file and Path(file).is_file():
            loaded.setdefault(name.partition(".")[0], []).append(Path(file))
    by_path = set(map(Path, executed)).difference(*loaded.values())
    by_path = {file for file in by_path if _is_users(file) and file.is_file()}
    own = {name for name in loaded if any(map(_is_users, loaded[name]))}
    packages = own - {"__main__", "__mp_main__"} | {package}
    unread = [*by_path, *(file for name in packages for file in loaded.get(name, ()))]
    while unread:
        for name in (_imports(unread.pop()) & loaded.keys()) - packages - LIBRARIES:
            packages.add(name)
            unread += loaded[name]
    return [file for name in sorted(packages) for file in loaded.get(name, ())] + sorted(by_path)


def _is_users(file: Path) -> bool:
    is_installed = {"site-packages", "dist-packages"} & set(file.parts)
    return not (is_installed or any(map(file.resolve().is_relative_to, NOT_THE_USERS)))


def _imports(file: Path) -> set[str]:
    text = file.read_text(encoding="latin1") if file.suffix == ".py" else ""
    lists = (one or many for one, many in IMPORT.findall(text))
    return {name for names in lists for name in re.findall(r"(?:^|,)\s*(\w+)", names)}
