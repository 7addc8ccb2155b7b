"""`Downsample` and `Upsample`."""

import itertools
import pickle

import pytest
import torch
import torch.nn.functional as F
from networks import Launches
from nn_cases import last, type_called
from support import images, run
from torch.testing import assert_close

import filtra_escnn
import filtra_escnn.nn as fnn
from filtra_escnn._hosts.geometric import geometric, owner

PLANES = [(1, 1), (1, 2), (2, 3), (4, 4), (5, 5), (6, 9), (9, 6)]
SIZES = [("mixed", size) for size in PLANES]
SIZES += [("volume", size) for size in [*itertools.product([4, 5], [2, 7], [3, 6]), (1, 1, 1)]]


def weights(side):
    """[coarse, fine]: they fall with the distance, on two grids that have one centre."""
    coarse = (side + 1) // 2
    places = 2 * (torch.arange(coarse) - (coarse - 1) / 2), torch.arange(side) - (side - 1) / 2
    return (2 - (places[0][:, None] - places[1]).abs()).clamp(min=0).double()


def averaged(x, matrices):
    for axis, matrix in enumerate(matrices, start=2):
        x = (x.movedim(axis, -1) @ (matrix / matrix.sum(1, keepdim=True)).T).movedim(-1, axis)
    return x


@pytest.mark.parametrize("fields,size", SIZES)
def test_they_are_weighted_means_about_the_centre(fields, size):
    fields = type_called(fields)
    x = torch.randn(2, fields.size, *size, dtype=torch.float64)
    down, up = fnn.Downsample(fields), fnn.Upsample(fields)
    y = down(geometric(x, fields))
    assert_close(y.tensor, averaged(x, map(weights, size)))
    assert down.evaluate_output_shape(x.shape) == y.shape
    assert_close(up(y, size).tensor, averaged(y.tensor, [weights(side).T for side in size]))
    mode = "bilinear" if len(size) == 2 else "trilinear"
    assert_close(up(y).tensor, F.interpolate(y.tensor, scale_factor=2, mode=mode))
    assert up.evaluate_output_shape(y.shape) == up(y).shape


@pytest.mark.parametrize("size", [8, 9, 10, (6, 11)])
def test_they_are_exact_among_the_hosts_modules(host, size):
    fields = host.mixed("D4")
    modules = fnn.Downsample(fields), fnn.Downsample(fields), fnn.Upsample(fields)
    filtra_escnn.assert_equivariant(host.nn.SequentialModule(*modules), size=size, samples=2)


@pytest.mark.parametrize("cls", [fnn.Downsample, fnn.Upsample])
@pytest.mark.parametrize("fields", ["mixed", "volume"])
def test_they_suit_torchs_tools(cls, fields):
    module = pickle.loads(pickle.dumps(cls(type_called(fields))))
    x = images(module, 5)
    expected = run(module, x)
    for input in last(x), x.bfloat16():
        with torch.autocast("cpu", enabled=input.dtype != x.dtype):
            y = run(module, input.requires_grad_())
        assert y.dtype == input.dtype and (y.stride(1) == 1) == (input.stride(1) == 1)
        assert_close(y.float(), expected, atol=0.05, rtol=0)
        y.relu_().sum().backward()
    assert run(module, x[:0]).shape == expected[:0].shape
    x = x.detach().to("meta").requires_grad_()
    with Launches() as seen:
        run(module, x).sum().backward()
    assert seen.devices == {"meta"}


@pytest.mark.slow
@pytest.mark.parametrize("fields", ["mixed", "volume"])
def test_one_export_takes_even_and_odd_sizes(fields):
    fields = type_called(fields)
    model = owner(fields).nn.SequentialModule(fnn.Downsample(fields), fnn.Upsample(fields))
    for plain in filtra_escnn.export(model, images(model, 8)), model.export():
        for size in 6, 7:
            x = images(model, size, batch=3)
            assert_close(plain(x), run(model, x))


def test_bad_input_is_named():
    fields = type_called("regular")
    x = fields(torch.randn(1, fields.size, 4, 5))
    for size in (8, 11), (6, 10), (8,), 8:
        with pytest.raises(ValueError, match=r"size=.* does not halve to .* \[4, 5\]"):
            fnn.Upsample(fields)(x, size)
    with pytest.raises(ValueError, match="has no grid"):
        fnn.Downsample(type_called("point"))
