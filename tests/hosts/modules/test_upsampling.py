"""`R2Upsampling` gives the hosts' bits, on both sides of the size at which torch changes kernel."""

import pytest
import torch
from module_cases import hosts_own_code
from support import run

from filtra_escnn._hosts.modules import upsampling


@pytest.mark.parametrize(
    "shape, options, is_rerouted",
    [
        ((2, 24, 32, 32), {"scale_factor": 2}, True),
        ((2, 24, 32, 33), {"scale_factor": 2}, False),
        ((9, 3, 19, 21), {"scale_factor": (1.5, 3), "align_corners": True}, True),
        ((5, 13, 40, 9), {"size": (21, 107)}, True),
        ((5, 13, 40, 9), {"size": (22, 107)}, False),
        ((9, 1, 32, 32), {"scale_factor": 2}, False),
        ((2, 24, 32, 32), {"scale_factor": 2, "mode": "nearest"}, False),
    ],
    ids=str,
)
def test_the_same_bits_and_strides(host, shape, options, is_rerouted):
    space = host.space("C4")
    fields = host.nn.FieldType(space, [space.trivial_repr] * shape[1])
    module, x = host.nn.R2Upsampling(fields, **options), torch.randn(shape, requires_grad=True)
    input = host.nn.GeometricTensor(x, fields)
    assert upsampling._goes_through_channels_last(module, input) == is_rerouted

    def output_and_gradient():
        y = run(module, x)
        return y, *torch.autograd.grad(y, x, y.detach().cos())

    actual = output_and_gradient()
    with hosts_own_code(module):
        expected = output_and_gradient()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_stride=True)
