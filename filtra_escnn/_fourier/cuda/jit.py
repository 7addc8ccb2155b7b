"""Declaring a kernel that is not compiled again for each image size, and launching it quickly."""

import inspect
from collections.abc import Callable

import triton
import triton.language as tl
from torch import Tensor


def kernel(*scratch: str) -> Callable[[Callable[..., None]], triton.JITFunction]:
    """`triton.jit`, which specialises only on constants and on the alignment of `scratch`."""

    def declare(function: Callable[..., None]) -> triton.JITFunction:
        parameters = inspect.signature(function).parameters.values()
        variables = [p.name for p in parameters if p.annotation is not tl.constexpr]
        return triton.jit(function, do_not_specialize=[v for v in variables if v not in scratch])

    return declare


class Launch:
    """A kernel with all but its tensors, which come first and keep their device and dtypes.

    It keeps the machine code, since Triton takes longer to look that up than to launch it.
    """

    def __init__(
        self,
        kernel: triton.JITFunction,
        programs: int,
        warps: int = 4,
        stages: int = 1,
        **arguments: object,
    ) -> None:
        self._kernel, self._grid = kernel, (programs, 1, 1)
        self._options = {"num_warps": warps, "num_stages": stages}
        self._arguments = [arguments[name] for name in kernel.arg_names[-len(arguments) :]]
        self._compiled: Callable[..., None] | None = None

    def __call__(self, *tensors: Tensor | None) -> None:
        if self._compiled is not None:
            self._compiled(*tensors, *self._arguments)
        elif compiled := self._kernel[self._grid](*tensors, *self._arguments, **self._options):
            self._compiled = compiled[self._grid]  # Triton's interpreter makes none.
