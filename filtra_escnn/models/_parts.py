"""What the models share: their field types, their layers and the check of their input."""

from collections.abc import Iterable
from numbers import Real

import torch
from torch import Tensor

from .._checks import whole_number
from .._hosts.geometric import is_field_type, owner
from .._hosts.host import registered
from .._hosts.protocols import FieldType, Representation, Space
from ..nn._convolution import convolution

WIDEST = 16  # A larger width is surely meant as a number of channels.


def outer_type(argument: str, gspace: Space, given: int | FieldType) -> FieldType:
    """The type of a model's input or output. A number means so many scalar channels."""
    if not is_field_type(given):
        return _field_type(
            gspace, [_checked(gspace).trivial_repr] * whole_number(argument, given, 1)
        )
    if given.gspace != _checked(gspace):
        raise ValueError(f"{argument}={given} is on another gspace; use fields on {gspace.name}")
    return given


def hidden_types(gspace: Space, channels: Iterable[int], width: float) -> list[FieldType]:
    """For each number of channels, the regular fields that come nearest to `width` times it."""
    if not (isinstance(width, Real) and 0 < width <= WIDEST):
        raise ValueError(
            f"width={width!r} is no factor on the channels; use above 0, up to {WIDEST}"
        )
    order = gspace.fibergroup.order()
    return [regular(gspace, max(1, int(count * width / order + 0.5))) for count in channels]


def regular(gspace: Space, fields: int) -> FieldType:
    return _field_type(gspace, [gspace.regular_repr] * fields)


def unit(source: FieldType, target: FieldType, size: int, relu: bool = True) -> torch.nn.Sequential:
    """A convolution, a batch norm and a ReLU."""
    nn = owner(target).nn
    layers = [convolution(source, target, size, bias=False), nn.InnerBatchNorm(target)]
    return torch.nn.Sequential(*layers, *[nn.ReLU(target, inplace=True)] * relu)


def checked_images(images: Tensor, in_type: FieldType) -> Tensor:
    dimensions = in_type.gspace.dimensionality
    if not isinstance(images, Tensor):
        raise TypeError(f"images is a {type(images).__name__}; use a plain tensor")
    if images.ndim != 2 + dimensions or images.shape[1] != in_type.size:
        sides = "depth, " * (dimensions == 3) + "height, width"
        raise ValueError(
            f"images has the shape {list(images.shape)}; use [batch, {in_type.size}, {sides}]"
        )
    return images


def _checked(gspace: Space) -> Space:
    dimensions = getattr(gspace, "dimensionality", None)
    if dimensions not in (2, 3):
        raise TypeError(f"gspace={gspace!r} is no gspace on R2 or R3; use rot2dOnR2(8), say")
    if gspace.fibergroup.order() < 0:
        subgroups = "rot2dOnR2(16) or flipRot2dOnR2(8)"
        if dimensions == 3:
            subgroups = "octaOnR3() or, about one axis, rot2dOnR3(8)"
        raise ValueError(
            f"gspace={gspace.name} is continuous, so it has no regular field; use a finite "
            f"subgroup, such as {subgroups}"
        )
    return gspace


def _field_type(gspace: Space, fields: list[Representation]) -> FieldType:
    host = next(host for host in registered if isinstance(gspace, host.nn.field_type.GSpace))
    return host.nn.FieldType(gspace, fields)
