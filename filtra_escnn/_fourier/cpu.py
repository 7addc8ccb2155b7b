"""The three operators on the CPU: checked tensors in, pointers out."""

import torch
from torch import Tensor

from . import native, shapes
from .plan import plan_from_key
from .shapes import Pair


def forward(
    x: Tensor, rows: Tensor, bias: Tensor | None, key: str, stride: Pair, padding: Pair
) -> Tensor:
    y = shapes.new_output(x, rows, bias, key, stride, padding)
    bias = None if bias is None else bias.contiguous()
    _run("filtra_forward", _packed(x), y, rows.contiguous(), bias, key, stride, padding)
    return y


def input_gradient(
    grad: Tensor,
    rows: Tensor,
    size: Pair,
    channels_last: bool,
    key: str,
    stride: Pair,
    padding: Pair,
) -> Tensor:
    x = shapes.new_input_gradient(grad, rows, size, channels_last, key, stride, padding)
    _run("filtra_input_gradient", x, _packed(grad), rows.contiguous(), None, key, stride, padding)
    return x


def weight_gradient(x: Tensor, grad: Tensor, key: str, stride: Pair, padding: Pair) -> Tensor:
    rows = shapes.new_weight_gradient(x, grad, key, stride, padding)
    _run("filtra_weight_gradient", _packed(x), _packed(grad), rows, None, key, stride, padding)
    return rows if x.shape[0] else rows.zero_()


def _packed(images: Tensor) -> Tensor:
    """The images without gaps, in one of the two formats. Only slices and broadcasts are copied."""
    if images.is_contiguous() or images.is_contiguous(memory_format=torch.channels_last):
        return images
    layout = torch.channels_last if shapes.is_channels_last(images) else torch.contiguous_format
    return images.contiguous(memory_format=layout)


def _run(
    function: str,
    x: Tensor,
    y: Tensor,
    rows: Tensor,
    bias: Tensor | None,
    key: str,
    stride: Pair,
    padding: Pair,
) -> None:
    if x.dtype != torch.float32:
        raise ValueError(f"the CPU kernel needs torch.float32 tensors, got {x.dtype}")
    if x.shape[0] == 0:
        return
    plan = plan_from_key(key)
    sides = [
        native.Images(
            _address(images),
            table.ctypes.data,
            table.shape[1],
            *images.shape[2:],
            not images.is_contiguous(),
        )
        for images, table in ((x, plan.in_channels), (y, plan.out_channels))
    ]
    problem = native.Problem(
        *sides,
        _address(rows),
        None if bias is None else _address(bias),
        plan.order,
        x.shape[0],
        plan.kernel_size,
        *stride,
        *padding,
        torch.get_num_threads(),
    )
    if not getattr(native.library(), function)(problem):
        raise MemoryError(f"no memory for the CPU kernel's scratch, for x of shape {list(x.shape)}")


def _address(tensor: Tensor) -> int:
    # Sharded training frees a parameter's storage and leaves its shape as it was.
    needed = (tensor.storage_offset() + tensor.numel()) * tensor.element_size()
    held = tensor.untyped_storage().nbytes()
    if held < needed:
        raise ValueError(
            f"a {list(tensor.shape)} tensor needs {needed} bytes of storage, but has {held}"
        )
    return tensor.data_ptr()
