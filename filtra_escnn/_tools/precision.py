"""Switching off TF32, whose rounding on a GPU is larger than the errors that the tools look for."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial, reduce

import torch

# torch 2.9 added the last four, and raises on reading the older ones if the two sets disagree.
SETTINGS = {
    "cudnn.allow_tf32": False,
    "cudnn.conv.fp32_precision": "ieee",
    "cudnn.rnn.fp32_precision": "ieee",
    "cuda.matmul.fp32_precision": "ieee",
    "mkldnn.matmul.fp32_precision": "ieee",
}


@contextmanager
def full_precision() -> Iterator[None]:
    switches: list[tuple[Callable[..., None], object, object]] = []  # To set, its value, and off.
    with suppress(RuntimeError):
        before = torch.get_float32_matmul_precision()
        switches.append((torch.set_float32_matmul_precision, before, "highest"))
    for setting, value in SETTINGS.items():
        *path, name = setting.split(".")
        with suppress(AttributeError, RuntimeError):
            backend = reduce(getattr, path, torch.backends)
            switches.append((partial(setattr, backend, name), getattr(backend, name), value))
    try:
        for switch, _, off in switches:
            switch(off)
        yield
    finally:
        for switch, old, _ in switches:
            switch(old)
