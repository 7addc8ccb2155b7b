"""Turning a function on plain tensors into a module's `forward`."""

import functools
from collections.abc import Callable
from typing import TypeVar

from torch import Tensor

from ..host import Host, Replacement
from ..protocols import FieldType, GeometricTensor
from .module_types import Module

M = TypeVar("M", bound=Module)


def checked_tensor(input: GeometricTensor, expected: FieldType, name: str = "input") -> Tensor:
    """The tensor, if it has the expected type. The hosts raise `AssertionError` too."""
    if isinstance(input, Tensor):
        raise AssertionError(f"{name} is a Tensor; use GeometricTensor(tensor, module.in_type)")
    if not input.type == expected:  # noqa: SIM201 (The hosts define only `==`.)
        raise AssertionError(f"{name} has the type {input.type}; this module takes {expected}")
    return input.tensor


def points_of(input: GeometricTensor) -> tuple[Tensor, ...]:
    """The last argument of escnn's `GeometricTensor`, if the input is a cloud of points."""
    coords = getattr(input, "coords", None)
    return () if coords is None else (coords,)


def shared_points(inputs: list[GeometricTensor]) -> tuple[Tensor, ...]:
    first, *others = (points_of(input) for input in inputs)
    for other in others:
        if len(other) != len(first) or (first and not _are_close(first[0], other[0])):
            raise AssertionError("the inputs have different coords; use tensors on the same points")
    return first


def _are_close(first: Tensor, second: Tensor) -> bool:
    return first is second or first.allclose(second)


def lean(function: Callable[[M, Tensor], Tensor]) -> Replacement:
    def replacement(host: Host, stock: Callable) -> Callable:
        geometric_tensor = host.nn.GeometricTensor

        @functools.wraps(stock)
        def forward(module: M, input: GeometricTensor) -> GeometricTensor:
            y = function(module, checked_tensor(input, module.in_type))
            return geometric_tensor(y, module.out_type, *points_of(input))

        return forward

    return replacement


def unless_rewritten(replacement: Replacement) -> Replacement:
    """Spare the modules of the fork escnn-atompaint, which keep other attributes."""

    def choose(host: Host, stock: Callable) -> Callable:
        rewritten = hasattr(host.nn.modules.pooling, "gaussian_blur")
        return stock if rewritten else replacement(host, stock)

    return choose
