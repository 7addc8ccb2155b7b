"""Declaring a kernel that is not compiled again for each image size."""

import inspect
from collections.abc import Callable

import triton
import triton.language as tl


def kernel(*scratch: str) -> Callable[[Callable[..., None]], triton.JITFunction]:
    """`triton.jit`, which specialises only on constants and on the alignment of `scratch`."""

    def declare(function: Callable[..., None]) -> triton.JITFunction:
        parameters = inspect.signature(function).parameters.values()
        variables = [p.name for p in parameters if p.annotation is not tl.constexpr]
        return triton.jit(function, do_not_specialize=[v for v in variables if v not in scratch])

    return declare
