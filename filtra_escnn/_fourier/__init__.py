"""Convolution through the Fourier transform of a layer's group. It knows no host."""

from .convolution import fourier_conv2d, obstacle, pack, settings, why_missing, why_slower
from .plan import FourierPlan, Plan

__all__ = [
    "FourierPlan",
    "Plan",
    "fourier_conv2d",
    "obstacle",
    "pack",
    "settings",
    "why_missing",
    "why_slower",
]
