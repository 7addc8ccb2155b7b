"""A block has two ways to expand its weights: through a table, and in factors."""

import pytest
import torch
from hypothesis import given, settings
from support import layers
from torch.testing import assert_close

from filtra_escnn import FiltraBasisExpansion
from filtra_escnn._basis import block
from filtra_escnn._basis.irreps import IrrepBlock
from filtra_escnn._basis.rotated import RotatedBlock


@settings(max_examples=25)
@given(layers())
def test_every_way_gives_the_same_filter_and_gradient(layer):
    def expanded(has_table, gather_cost):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(block, "GATHER_COST", gather_cost)
            for cls in IrrepBlock, RotatedBlock:
                patch.setattr(cls, "_prefers_table", lambda self: has_table)
            options = {"basis": layer.basis, "interpolation": layer.interpolation}
            ends = layer.in_type, layer.out_type
            kernel = FiltraBasisExpansion(*ends, layer.kernel_size, **options)(layer.weights)
        return kernel, *torch.autograd.grad(kernel.sin().sum(), layer.weights)

    in_factors = expanded(False, 0)
    for gather_cost in -1, float("inf"):
        assert_close(expanded(True, gather_cost), in_factors, rtol=0, atol=1e-11)
