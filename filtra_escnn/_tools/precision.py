"""Switching off TF32, whose rounding on a GPU is larger than the errors that the tools look for."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch.backends import cuda, cudnn


@contextmanager
def full_precision() -> Iterator[None]:
    # From torch 2.9 on, `allow_tf32` cannot be read once anyone has set `fp32_precision`.
    if hasattr(cudnn, "conv"):
        backends, name, off = (cuda.matmul, cudnn.conv), "fp32_precision", "ieee"
    else:
        backends, name, off = (cuda.matmul, cudnn), "allow_tf32", False  # type: ignore[assignment]
    before = [getattr(backend, name) for backend in backends]
    try:
        for backend in backends:
            setattr(backend, name, off)
        yield
    finally:
        for backend, value in zip(backends, before, strict=True):
            setattr(backend, name, value)
