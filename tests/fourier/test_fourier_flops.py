"""What FlopCounterMode counts for the three operators."""

import pytest
import torch
from fourier_reference import Case
from torch._subclasses import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode


def count(function, *arguments):
    with FlopCounterMode(display=False) as counter:
        function(*arguments)
    return counter


@pytest.mark.parametrize("order, share", [(4, 5 / 16), (8, 11 / 64)])
@pytest.mark.parametrize("stride", [(1, 1), (2, 1)])
def test_each_operator_counts_its_share_of_the_dense_products(order, share, stride):
    case = Case(order, stride=stride)
    dense = count(case.dense, *case.operands).get_flop_counts()["Global"][
        torch.ops.aten.convolution
    ]
    counts = count(case.output_and_gradients, case.fourier).get_flop_counts()["Global"]
    assert list(counts.values()) == [share * dense] * 3


@pytest.mark.parametrize("order, share", [(4, 6 / 16), (8, 12 / 64)])
def test_cuda_counts_its_own_products(order, share):
    case = Case(order)
    dense = count(case.dense, *case.operands).get_flop_counts()["Global"][
        torch.ops.aten.convolution
    ]
    with FakeTensorMode(), torch.no_grad():
        operands = [torch.empty(t.shape, device="cuda") for t in case.operands]
        assert count(case.fourier, *operands).get_total_flops() == share * dense
