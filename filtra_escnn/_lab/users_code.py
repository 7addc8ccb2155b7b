"""Running a user's code: importing it, naming its failures, and seeding its random numbers."""

import importlib
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch


@contextmanager
def failure_named(action: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"{action} ({type(error).__name__}: {error}){advice}") from error


def imported(option: str, value: str) -> Callable:
    """The function that MODULE:FUNCTION or PATH.py:FUNCTION names."""
    location, _, function = value.rpartition(":")
    if not location or not function:
        raise ValueError(f"{option} {value} is not MODULE:FUNCTION, as in mine:build")
    folder, name = Path.cwd(), location
    if location.endswith(".py"):
        folder, name = Path(location).resolve().parent, Path(location).stem
    sys.path.insert(0, str(folder))
    with failure_named(f"{option}: importing {name} from {folder} fails"):
        module = importlib.import_module(name)
    if not callable(found := getattr(module, function, None)):
        raise ValueError(f"{option} {value}: {module.__file__} has no function {function!r}")
    return found


def seed_all(seed: int) -> None:
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


@contextmanager
def generators_kept() -> Iterator[None]:
    of_numpy, of_python = np.random.get_state(), random.getstate()
    try:
        with torch.random.fork_rng():
            yield
    finally:
        np.random.set_state(of_numpy)
        random.setstate(of_python)
