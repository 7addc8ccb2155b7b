"""Inference skips its checks for an input like the last one, and only for such an input."""

import pytest
import torch
from fourier_reference import assert_matches, needs_kernel
from support import ESCNN, run

pytestmark = needs_kernel
INPUTS = {
    "plain": lambda x: x,
    "channels-last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "transposed": lambda x: x.mT,
    "cropped": lambda x: x[..., 1:],
    "a later image": lambda x: x[1:],
    "one pixel": lambda x: x[:1, :, :1, :1].clone(),
    "empty": lambda x: x[:0],
}


@pytest.fixture
def layer():
    with torch.no_grad():
        yield ESCNN.layer("C8", algorithm="fourier").eval()


def test_inputs_of_every_form_in_turn(layer):
    dense = layer.export()
    for form in INPUTS.values():
        inputs = [form(torch.randn(2, layer.in_type.size, 7, 7)) for _ in range(3)]
        for x, y in zip(inputs, [run(layer, x) for x in inputs], strict=True):
            assert_matches(y, dense(x))
            assert y.stride() == run(layer.train(), x).stride()
            layer.eval()


def test_a_change_of_the_parameters_or_of_autocast_is_seen(layer):
    x = torch.randn(2, layer.in_type.size, 7, 7)
    for parameter in layer.parameters():
        run(layer, x), run(layer, x)
        parameter.data.mul_(2)
        assert_matches(run(layer, x), layer.export()(x))
    with torch.autocast("cpu"):
        assert run(layer, x).dtype == run(layer, x).dtype == torch.bfloat16
    assert run(layer, x).dtype == torch.float32


def test_an_input_whose_storage_was_freed_is_refused(layer):
    x = torch.randn(2, layer.in_type.size, 7, 7)
    run(layer, x)
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="bytes of storage"):
        run(layer, x)
