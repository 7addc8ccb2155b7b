import pytest
import torch
from support import ESCNN, images, vector

import filtra_escnn


@pytest.mark.parametrize(
    "options,error,message",
    [
        ({"basis": "fitra"}, ValueError, "basis='fitra'.*'filtra-full'"),
        ({"basis": 3}, TypeError, "basis=3.*'harmonic'"),
        ({"interpolation": "cubic"}, ValueError, "interpolation='cubic'.*'bicubic'"),
        ({"algorithm": "fft"}, ValueError, "algorithm='fft'.*'fourier'"),
        ({"basis": "harmonic", "interpolation": "nearest"}, ValueError, "interpolation='nearest'"),
        ({"basis": None, "interpolation": "kriging"}, ValueError, "basis='filtra'"),
        ({"sigma": 0.6}, ValueError, "sigma=0.6.*basis='harmonic'"),
        ({"rings": [0.0]}, ValueError, r"rings=\[0.0\]"),
        ({"frequencies_cutoff": 2.0}, ValueError, "frequencies_cutoff=2.0"),
        ({"maximum_offset": 0}, ValueError, "maximum_offset=0"),
        ({"basis_filter": bool}, ValueError, "basis_filter="),
        ({"kernel_size": 10**6}, ValueError, "kernel_size=1000000.*33 or less"),
        ({"kernel_size": 0}, ValueError, "kernel_size=0.*1 or more"),
        ({"kernel_size": 3.0}, TypeError, "kernel_size=3.0"),
        ({"kernel_size": (3, 5)}, ValueError, r"kernel_size=\(3, 5\).*one number"),
        ({"dilation": (1, 2)}, ValueError, r"dilation=\(1, 2\)"),
        ({"stride": 0}, ValueError, "stride=0"),
        ({"padding": -1}, ValueError, "padding=-1"),
        ({"padding": (1, 1, 1)}, ValueError, r"padding=\(1, 1, 1\).*each of the 2 axes"),
        ({"padding": "full"}, ValueError, "padding='full'.*'same'"),
        ({"padding": "same", "stride": 2}, ValueError, "stride=2"),
        ({"padding": "same", "kernel_size": 4}, ValueError, "padding=1 or padding=2"),
        ({"basis": "filtra-smooth", "interpolation": "kriging"}, ValueError, "no meaning"),
        ({"padding_mode": "wrap"}, ValueError, "padding_mode='wrap'.*'circular'"),
        ({"groups": 2}, ValueError, "groups=2.*repeated"),
        ({"groups": 9}, ValueError, "groups=9"),
        ({"dtype": torch.int32}, TypeError, "dtype=torch.int32"),
        ({"in_type": 8}, TypeError, "in_type=8.*FieldType"),
    ],
)
def test_an_argument_is_named_with_its_value(host, options, error, message):
    fields = host.mixed()
    arguments = {"in_type": fields, "out_type": fields, "kernel_size": 3, "basis": "filtra"}
    with pytest.raises(error, match=message):
        host.nn.R2Conv(**{**arguments, **options})


def test_a_continuous_group(host):
    fields = host.scalars(host.rotations(-1, maximum_frequency=3))
    with pytest.raises(ValueError, match=r"continuous.*SO\(2\).*'filtra-smooth'.*'harmonic'"):
        host.nn.R2Conv(fields, fields, 3, basis="filtra")


def test_two_gspaces(host):
    with pytest.raises(ValueError, match="one gspace"):
        host.nn.R2Conv(host.mixed("C4"), host.mixed("C8"), 3, basis="filtra")


def test_types_with_no_equivariant_filter(host):
    space = host.space("C8")
    vectors = host.nn.FieldType(space, [vector(space)])
    with pytest.raises(ValueError, match="no equivariant filter.*kernel_size=1.*larger kernel"):
        host.nn.R2Conv(host.scalars(space), vectors, 1, basis="filtra")


def test_the_limits_of_size():
    space = ESCNN.space("C129")
    with pytest.raises(ValueError, match="C129.*128 or less"):
        filtra_escnn.R2Conv(ESCNN.scalars(space), ESCNN.regular(space, 1), 3)
    for group, size in ("C128", 3), ("C8", 33):
        space = ESCNN.space(group)
        layer = filtra_escnn.R2Conv(ESCNN.scalars(space), ESCNN.regular(space, 1), size)
        assert layer.filter.shape == (int(group[1:]), 1, size, size)


def test_output_padding(host):
    with pytest.raises(ValueError, match="output_padding=1"):
        host.nn.R2ConvTransposed(host.mixed(), host.mixed(), 3, output_padding=1, basis="filtra")


def test_the_wrong_input(host):
    layer = host.layer()
    with pytest.raises(TypeError, match="GeometricTensor"):
        layer(images(layer))
    scalars = host.scalars(layer.space, layer.in_type.size)
    with pytest.raises(ValueError, match="this layer takes"):
        layer(host.nn.GeometricTensor(images(layer), scalars))
    with pytest.raises(ValueError, match="input_shape"):
        layer.evaluate_output_shape((1, 2, 3, 3))
