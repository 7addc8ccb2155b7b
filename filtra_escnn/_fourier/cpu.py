"""The back end for the CPU: checked tensors in, pointers out."""

import functools

import torch
from torch import Tensor

from . import native, rule
from .backend import Backend
from .plan import FourierPlan, Pair
from .problem import Problem, is_channels_last


class Cpu(Backend):
    products = rule.PRODUCTS

    def obstacle(self, x: Tensor) -> str | None:
        # A missing library is left to `why_slower`, which knows whether it is worth a warning.
        if x.dtype != torch.float32:
            return f"the kernel computes in torch.float32, and the input is {x.dtype}"
        return None

    def why_slower(self, x: Tensor, plan: FourierPlan, stride: Pair, padding: Pair) -> str | None:
        if native.INSTRUCTION_SET == "portable":
            return "the kernel has been measured to win only on x86 processors with AVX2"
        reason = rule.why_slower(x, plan, stride, padding)
        if native.INSTRUCTION_SET is not None:
            return reason
        if reason is None:
            native.warn_once_that_it_is_missing()
        return native.NOT_BUILT

    def run(self, problem: Problem) -> None:
        kernel, _, x, y, rows, bias, (plan, stride, padding) = problem
        x, y, rows = _packed(x), _packed(y), rows.contiguous()  # A result is packed already.
        bias = None if bias is None else bias.contiguous()
        in_table, out_table = _table_addresses(plan)
        call = native.Problem(
            _images(x, in_table, plan.in_orbits),
            _images(y, out_table, plan.out_orbits),
            *(_address(rows), None if bias is None else _address(bias)),
            *(plan.order, x.shape[0], plan.kernel_size, *stride, *padding, torch.get_num_threads()),
        )
        if not getattr(native.library(), f"filtra_{kernel}")(call):
            raise MemoryError(f"no memory for the CPU kernel's scratch, for x of {list(x.shape)}")


def _packed(images: Tensor) -> Tensor:
    """The images without gaps, in one of the two formats. Only slices and broadcasts are copied."""
    if images.is_contiguous() or images.is_contiguous(memory_format=torch.channels_last):
        return images
    layout = torch.channels_last if is_channels_last(images) else torch.contiguous_format
    return images.contiguous(memory_format=layout)


@functools.lru_cache(maxsize=1024)  # Its key keeps the tables alive.
def _table_addresses(plan: FourierPlan) -> tuple[int, int]:
    return plan.in_channels.ctypes.data, plan.out_channels.ctypes.data


def _images(images: Tensor, table: int, orbits: int) -> native.Images:
    _, _, height, width = images.shape
    return native.Images(_address(images), table, orbits, height, width, not images.is_contiguous())


def _address(tensor: Tensor) -> int:
    # Sharded training frees a parameter's storage and leaves its shape as it was.
    needed = tensor.itemsize * tensor.storage_offset() + tensor.nbytes
    held = tensor.untyped_storage().nbytes()
    if held < needed:
        raise ValueError(
            f"a {list(tensor.shape)} tensor needs {needed} bytes of storage, but has {held}"
        )
    return tensor.data_ptr()
