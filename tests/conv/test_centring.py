"""The warning of a layer that is called off centre."""

import math
import warnings

import pytest
import torch
from support import ESCNN, run

import filtra_escnn


def warnings_of(layer, *sizes):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for size in sizes:
            run(layer, torch.zeros(1, layer.in_type.size, *size))
    return [warning for warning in caught if "off centre" in str(warning.message)]


def strided(host, group="C4", axis=0.0, cls="R2Conv", **options):
    fields = host.regular(host.space(group, axis), 1)
    options = {"kernel_size": 3, "stride": 2, "basis": "filtra", **options}
    return getattr(host.nn, cls)(fields, fields, **options)


@pytest.mark.parametrize(
    "options,size,below,above",
    [
        ({"padding": 1}, (32, 32), (31, 31), (33, 33)),
        ({"basis": "harmonic", "algorithm": "auto"}, (8, 8), (7, 7), (9, 9)),
        ({"kernel_size": 2}, (9, 12), (8, 12), (10, 12)),
        ({"stride": 4, "dilation": 2}, (14, 16), (13, 13), (17, 17)),
    ],
)
def test_it_is_said_once_with_sizes_that_work(host, options, size, below, above):
    layer = strided(host, **options)
    assert warnings_of(layer, below, above) == []
    (warning,) = warnings_of(layer, size, size)
    assert "size {}×{} or {}×{}".format(*below, *above) in str(warning.message)
    assert warning.filename.endswith("support.py")
    for centred in below, above:
        assert filtra_escnn.equivariance_error(layer, size=centred, samples=1).on_grid < 1e-5


@pytest.mark.parametrize("axis,harmless", [(0.0, (9, 8)), (math.pi / 2, (8, 9))])
def test_an_axis_that_the_mirror_leaves_alone_may_be_off_centre(host, axis, harmless):
    layer = strided(host, "D1", axis)
    assert filtra_escnn.equivariance_error(layer, size=harmless, samples=1).on_grid < 1e-5
    assert warnings_of(layer, harmless) == []
    assert len(warnings_of(layer, harmless[::-1])) == 1


@pytest.mark.parametrize(
    "options", [{"group": "C1"}, {"stride": 1}, {"basis": "harmonic"}, {"cls": "R2ConvTransposed"}]
)
def test_silence(options):
    assert warnings_of(strided(ESCNN, **options), (8, 8)) == []


@pytest.mark.parametrize("options", [{}, {"stride": 1, "dilation": 2}])
def test_output_padding(options):
    layer = strided(ESCNN, cls="R2ConvTransposed", output_padding=1, **options)
    (warning,) = warnings_of(layer, (5, 5))
    assert "output_padding=(1, 1)" in str(warning.message)
