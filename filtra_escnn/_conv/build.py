"""Filling in a host's layer with a FILTRA basis. The harmonic one is never built."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .._basis import FiltraBasisExpansion
from .._math.group import PlanarGroup
from .checkpoint import marker
from .options import Options
from .parameters import InferenceCache

MAX_ROTATIONS = 128


def fields_of_one_group(argument: str, fields: Sequence[Any], groups: int) -> Sequence[Any]:
    first = fields[: len(fields) // groups]
    if list(first) * groups != list(fields):
        raise ValueError(
            f"groups={groups} does not split {argument}, of {len(fields)} fields, into equal "
            f"parts; use a type that is one list of fields repeated {groups} times"
        )
    return first


def add_parameters(
    layer: Any,
    group: PlanarGroup,
    in_fields: Sequence[np.ndarray],
    out_fields: Sequence[np.ndarray],
    options: Options,
    bias: bool,
    initialize: bool,
    device: torch.device | str | None,
    dtype: torch.dtype | None,
) -> FiltraBasisExpansion:
    """Give the layer its weights and bias, and return the basis that they belong to."""
    if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise TypeError(f"dtype={dtype!r} is not a floating-point type; use torch.float32, say")
    expansion = FiltraBasisExpansion(
        group, in_fields, out_fields, layer.kernel_size, options.basis, options.interpolation
    )
    if expansion.dimension() == 0:
        raise ValueError(
            f"there is no equivariant filter from in_type={layer.in_type} to "
            f"out_type={layer.out_type} at kernel_size={layer.kernel_size}; use a larger kernel, "
            "or regular fields on one side"
        )

    def zeros(size: int) -> torch.Tensor:
        return torch.zeros(size, device=device, dtype=dtype)

    # The bias comes first, as in the hosts: an optimiser's saved state goes by this order.
    has_bias = bias and expansion.bias_size > 0
    layer.bias = torch.nn.Parameter(zeros(expansion.bias_size)) if has_bias else None
    layer.weights = torch.nn.Parameter(zeros(expansion.dimension()))
    layer.register_buffer(marker(options.basis, options.interpolation), zeros(1))
    layer.basis, layer.interpolation = options.basis, options.interpolation
    layer._filtra_cache = InferenceCache()
    expansion.follow(layer.weights)
    if initialize:
        expansion.initialize(layer.weights)
    return expansion
