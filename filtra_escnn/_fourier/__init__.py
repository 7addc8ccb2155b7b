"""Convolution between regular fields through the Fourier transform of C4 or D4. Knows no host."""

from .convolution import fourier_conv2d, geometry_obstacle, input_obstacle, obstacle
from .plan import FourierPlan
from .rule import why_slower

__all__ = [
    "FourierPlan",
    "fourier_conv2d",
    "geometry_obstacle",
    "input_obstacle",
    "obstacle",
    "why_slower",
]
