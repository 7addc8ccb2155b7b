"""Convolution between regular fields through the Fourier transform of C4 or D4. Knows no host."""

from .convolution import fourier_conv2d, input_obstacle, why_slower
from .plan import FourierPlan
from .problem import geometry_obstacle

__all__ = ["FourierPlan", "fourier_conv2d", "geometry_obstacle", "input_obstacle", "why_slower"]
