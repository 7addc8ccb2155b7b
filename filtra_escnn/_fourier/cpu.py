"""The back end for the CPU: checked tensors in, pointers out."""

import math

import torch
from torch import Tensor

from .._compiled import native
from . import rule
from .backend import Backend
from .plan import Pair, Plan
from .problem import Problem, is_channels_last
from .programs import programs_of
from .tables import tables_of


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
        kernel, result, x, y, rows, bias, (plan, stride, padding) = problem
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
        tables, geometry = tables_of(plan), (x.shape[0], *stride, *padding)
        _call(kernel, native.Problem(tables.address, _images(x), _images(y), *pointers, *geometry))


def _skips_pixels(plan: Plan, stride: Pair) -> bool:
    """Whether there are pixels that no tap reads, whose gradient the kernel does not write."""
    return plan.kernel_size < max(stride) or math.gcd(math.prod(stride), plan.dilation) > 1


def _call(kernel: str, call: native.Problem) -> None:
    call.threads = torch.get_num_threads()
    native.run(kernel, call)


def _packed(images: Tensor) -> Tensor:
    """The images without gaps, in one of the two formats. Only slices and broadcasts are copied."""
    if images.is_contiguous() or images.is_contiguous(memory_format=torch.channels_last):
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
