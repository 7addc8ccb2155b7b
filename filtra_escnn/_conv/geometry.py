"""Kernel size, stride, padding and dilation: checking them, and the shapes that follow."""

from collections.abc import Sequence
from typing import Any

from .._checks import pair, require_one_of, whole_number

MAX_KERNEL_SIZE = 33
PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def _number_or_pair(argument: str, value: Any, least: int) -> int | tuple[int, ...]:
    if not isinstance(value, tuple | list):
        return whole_number(argument, value, least)
    if len(value) != 2:
        raise ValueError(f"{argument}={value!r} has {len(value)} entries; use a number or a pair")
    return tuple(whole_number(argument, entry, least) for entry in value)


def _square(argument: str, value: Any) -> int:
    height, width = pair(_number_or_pair(argument, value, 1))
    if height != width:
        raise ValueError(f"{argument}={value!r} could not be rotated; use one number for both axes")
    return height


def checked_geometry(arguments: dict[str, Any], transposed: bool) -> dict[str, Any]:
    """The attributes that the host's layer would have."""
    geometry: dict[str, Any] = {
        "kernel_size": _square("kernel_size", arguments["kernel_size"]),
        "dilation": _square("dilation", arguments["dilation"]),
        "stride": _number_or_pair("stride", arguments["stride"], 1),
        "groups": whole_number("groups", arguments["groups"], 1),
    }
    if geometry["kernel_size"] > MAX_KERNEL_SIZE:
        raise ValueError(
            f"kernel_size={arguments['kernel_size']!r} is too large; use {MAX_KERNEL_SIZE} or less"
        )
    padding = arguments["padding"]
    if isinstance(padding, str) and not transposed:
        require_one_of("padding", padding, ("same", "valid"))
        if padding == "same" and pair(geometry["stride"]) != (1, 1):
            raise ValueError(
                f"padding='same' needs stride=1, not stride={geometry['stride']}; use a number"
            )
        geometry["padding"] = padding
    else:
        geometry["padding"] = _number_or_pair("padding", padding, 0)
    if transposed:
        extra = _number_or_pair("output_padding", arguments["output_padding"], 0)
        limits = [max(stride, geometry["dilation"]) for stride in pair(geometry["stride"])]
        if any(amount >= limit for amount, limit in zip(pair(extra), limits, strict=True)):
            raise ValueError(
                f"output_padding={extra} is too large; use less than the stride or the dilation"
            )
        geometry["output_padding"] = extra
    else:
        require_one_of("padding_mode", arguments["padding_mode"], PADDING_MODES)
        geometry["padding_mode"] = arguments["padding_mode"]
    return geometry


def is_transposed(layer: Any) -> bool:
    return "output_padding" in layer.__dict__


def geometry_of(layer: Any) -> dict[str, Any]:
    """The arguments that build another layer of this shape, in a host or in torch."""
    last = "output_padding" if is_transposed(layer) else "padding_mode"
    names = "kernel_size", "stride", "padding", "dilation", "groups", last
    return {name: getattr(layer, name) for name in names}


def margins(layer: Any) -> tuple[int, int, int, int]:
    """The padding on the left, right, top and bottom, as `torch.nn.functional.pad` takes it."""
    if isinstance(layer.padding, str):
        total = layer.dilation * (layer.kernel_size - 1) if layer.padding == "same" else 0
        return total // 2, total - total // 2, total // 2, total - total // 2
    rows, columns = pair(layer.padding)
    return columns, columns, rows, rows


def output_shape(layer: Any, input_shape: Sequence[int]) -> tuple[int, ...]:
    if len(input_shape) != 4 or input_shape[1] != layer.in_type.size:
        raise ValueError(
            f"input_shape={tuple(input_shape)} does not fit this layer; "
            f"use (batch, {layer.in_type.size}, height, width)"
        )
    left, right, top, bottom = margins(layer)
    span = layer.dilation * (layer.kernel_size - 1) + 1
    axes = zip(input_shape[2:], (top + bottom, left + right), pair(layer.stride), strict=True)
    if is_transposed(layer):
        sizes = [
            (size - 1) * stride - padding + span + extra
            for (size, padding, stride), extra in zip(axes, pair(layer.output_padding), strict=True)
        ]
    else:
        sizes = [(size + padding - span) // stride + 1 for size, padding, stride in axes]
    return input_shape[0], layer.out_type.size, *sizes
