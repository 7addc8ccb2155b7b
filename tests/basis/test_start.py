"""The size of a deep, fresh network's output, with no normalisation."""

import functools

import numpy as np
import pytest
import torch
from support import ESCNN, FILTRA_BASES, INTERPOLATIONS, run, smooth_images

CHOICES = [
    *({"basis": basis} for basis in FILTRA_BASES),
    *({"basis": "filtra-full", "interpolation": name} for name in INTERPOLATIONS[1:]),
]


@functools.cache
@torch.no_grad()
def output_size(group, kind, size, basis="harmonic", interpolation=None):
    """The median over seeds, for ten layers of 8 fields with ReLU, on a smooth image."""
    space = ESCNN.space(group)
    field = space.regular_repr if kind == "regular" else space.quotient_repr(2)
    fields = space.type(*[field] * 8)
    layer = ESCNN.nn.R2Conv(
        fields, fields, size, padding=size // 2, basis=basis, interpolation=interpolation
    )
    he = functools.partial(
        ESCNN.nn.init.generalized_he_init, layer.weights.data, layer.basisexpansion, cache=True
    )
    sizes = []
    for seed in range(21):
        torch.manual_seed(seed)
        x = smooth_images(fields.size, 3 * size + 1, batch=1, sigma=3.0, seed=seed)
        for _ in range(10):
            getattr(layer, "reset_parameters", he)()
            x = run(layer, x).relu()
        sizes.append(float(x.square().mean().sqrt()))
    return np.median(sizes)


@pytest.mark.parametrize("size", [3, 4, 5, 7])
@pytest.mark.parametrize(
    "group,kind", [*((g, "regular") for g in ("C4", "C6", "C8", "D8")), ("C8", "quotient")]
)
@pytest.mark.slow
def test_it_is_at_most_three_times_the_harmonic_networks(group, kind, size):
    choices = CHOICES if size == 3 or group == "C8" else CHOICES[1:2]
    ours = [output_size(group, kind, size, **choice) for choice in choices]
    assert max(ours) < 3 * output_size(group, kind, size)
    # Each ReLU halves the mean square, so layers that keep the variance give 2⁻⁵.
    assert min(ours) > 2**-5 / 5


@pytest.mark.parametrize("choice", CHOICES[1:], ids=str)
@pytest.mark.slow
def test_at_3x3_under_c8_it_is_about_the_harmonic_networks(choice):
    assert 1 / 3 < output_size("C8", "regular", 3, **choice) / output_size("C8", "regular", 3) < 3
