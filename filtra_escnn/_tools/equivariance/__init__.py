"""Measuring how far a model is from equivariant, and finding out why."""

from .measure import assert_equivariant, equivariance_error
from .report import EquivarianceReport

__all__ = ["EquivarianceReport", "assert_equivariant", "equivariance_error"]
