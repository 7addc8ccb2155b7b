"""The back end for the CPU: checked tensors in, pointers out."""

import math

import torch
from torch import Tensor

from .._native import native
from .._native.linear import Map
from . import rule
from .backend import Backend
from .plan import Pair, Plan
from .problem import Geometry, Problem, is_channels_last
from .programs import programs_of
from .tables import Tables, tables_of

Pointers = tuple[int | None, int | None, int | None]  # The filter's, the weights' and the bias's.


class Cpu(Backend):
    def obstacle(self, x: Tensor) -> str | None:
        # A missing library is left to `why_slower`, which knows whether it is worth a warning.
        if x.dtype != torch.float32:
            return f"the kernel computes in torch.float32, and the input is {x.dtype}"
        return None

    def why_slower(self, x: Tensor, call: rule.Call) -> str | None:
        if native.INSTRUCTION_SET == "portable":
            return "the kernel has been measured to win only on x86 processors with AVX2"
        reason = rule.why_slower(call)
        if native.INSTRUCTION_SET is not None:
            return reason
        if reason is None:
            native.warn_once_that_it_is_missing()
        return native.NOT_BUILT

    def settings(self, x: Tensor) -> object:
        return torch.is_autocast_enabled("cpu")

    def multiplications(self, plan: Plan) -> int:
        return programs_of(plan).multiplications

    def pack(self, rows: Tensor, plan: Plan) -> Tensor:
        """The products' weights. Inference makes them once."""
        tables, rows = tables_of(plan), rows.contiguous()
        weights = rows.new_empty(native.library().filtra_packed_floats(tables.address))
        _call(
            "pack",
            native.Problem(tables.address, filter=_address(rows), weights=weights.data_ptr()),
        )
        return weights

    def shared_weights(self, problem: Problem) -> Tensor | None:
        if problem.kernel == "weight_gradient" or self.obstacle(problem.x):
            return None
        return self.pack(problem.rows, problem.geometry.plan)

    def run(self, problem: Problem, weights: Tensor | None = None) -> None:
        kernel, result, x, y, rows, bias, (plan, stride, _) = problem
        pointers: Pointers
        if kernel == "weight_gradient":
            # It skips the rows that the others determine.
            pointers = _address(result.zero_() if plan.whole_filter else result), None, None
        else:
            # A hook on saved tensors may have handed the weights back in another form.
            weights = self.pack(rows, plan) if weights is None else weights.float().contiguous()
            bias = None if bias is None else bias.contiguous()
            pointers = None, _address(weights), None if bias is None else _address(bias)
        if kernel == "input_gradient" and _skips_pixels(plan, stride):
            result.zero_()
        x, y = _packed(x), _packed(y)  # A result is packed already.
        _call(kernel, _describe(tables_of(plan), x, y, pointers, problem.geometry))


class RepeatedForward:
    """Inference that spares a call its checks if the input is like the last.

    On a few pixels they take as long as the kernel. `checked` convolves by the other arguments.
    """

    def __init__(
        self, checked: Map, weights: Tensor, bias: Tensor | None, geometry: Geometry
    ) -> None:
        self._checked, self._geometry, self._tables = checked, geometry, tables_of(geometry.plan)
        self._weights, self._bias = weights, None if bias is None else bias.contiguous()
        self._last: tuple[object, bytes, torch.Size, tuple[int, ...]] = None, b"", torch.Size(), ()

    def __call__(self, x: Tensor) -> Tensor:
        is_plain = type(x) is Tensor and x.is_cpu and x.dtype == torch.float32
        if not is_plain or torch.is_autocast_enabled("cpu"):
            return self._checked(x)
        layout, described, shape, strides = self._last
        if (x.shape, x.stride()) != layout:
            return self._remember(x, self._checked(x))
        y = x.new_empty_strided(shape, strides)
        call = native.Problem.from_buffer_copy(described)
        call.input.data, call.output.data = _address(x), y.data_ptr()
        _call("forward", call)
        return y

    def _remember(self, x: Tensor, y: Tensor) -> Tensor:
        if y.numel() and _is_packed(x):
            bias = None if self._bias is None else self._bias.data_ptr()
            pointers = None, self._weights.data_ptr(), bias
            call = _describe(self._tables, x, y, pointers, self._geometry)
            self._last = (x.shape, x.stride()), bytes(call), y.shape, y.stride()
        return y


def _describe(
    tables: Tables, x: Tensor, y: Tensor, pointers: Pointers, geometry: Geometry
) -> native.Problem:
    sizes = x.shape[0], *geometry.stride, *geometry.padding
    return native.Problem(tables.address, _images(x), _images(y), *pointers, *sizes)


def _skips_pixels(plan: Plan, stride: Pair) -> bool:
    """Whether there are pixels that no tap reads, whose gradient the kernel does not write."""
    return plan.kernel_size < max(stride) or math.gcd(math.prod(stride), plan.dilation) > 1


def _call(kernel: str, call: native.Problem) -> None:
    call.threads = torch.get_num_threads()
    native.run(kernel, call)


def _is_packed(images: Tensor) -> bool:
    return images.is_contiguous() or images.is_contiguous(memory_format=torch.channels_last)


def _packed(images: Tensor) -> Tensor:
    """The images without gaps, in one of the two formats. Only slices and broadcasts are copied."""
    if _is_packed(images):
        return images
    layout = torch.channels_last if is_channels_last(images) else torch.contiguous_format
    return images.contiguous(memory_format=layout)


def _images(images: Tensor) -> tuple[int, ...]:
    _, channels, height, width = images.shape
    return _address(images), channels, height, width, not images.is_contiguous()


def _address(tensor: Tensor) -> int:
    # Sharded training frees a parameter's storage and leaves its shape as it was.
    needed = tensor.itemsize * tensor.storage_offset() + tensor.nbytes
    held = tensor.untyped_storage().nbytes()
    if held < needed:
        raise ValueError(
            f"a {list(tensor.shape)} tensor needs {needed} bytes of storage, but has {held}"
        )
    return tensor.data_ptr()
