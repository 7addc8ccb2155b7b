"""Measuring how far a model is from equivariant, and finding out why."""

from .circle import AngleReport, error_by_angle
from .measure import assert_equivariant, equivariance_error
from .report import EquivarianceReport

__all__ = [
    "AngleReport",
    "EquivarianceReport",
    "assert_equivariant",
    "equivariance_error",
    "error_by_angle",
]
