"""A block expands through a table or in factors, and the joining puts several blocks together."""

import pytest
import torch
from hypothesis import given, settings
from support import ESCNN, layers
from torch.testing import assert_close

from filtra_escnn import FiltraBasisExpansion
from filtra_escnn._basis import block, joining, rotated
from filtra_escnn._basis.irreps import IrrepBlock


def block_by_block(expansion, weights):
    kernel = weights.new_zeros(expansion.out_size, expansion.in_size, expansion.area)
    for part, piece in zip(expansion._blocks, weights.split(expansion._sizes), strict=True):
        rows, columns = part.target.channels.reshape(-1, 1), part.source.channels.ravel()
        kernel[rows, columns] = part.expand(piece.view(part.shape))
    return kernel


@settings(max_examples=25)
@given(layers())
def test_every_way_gives_the_same_filter_and_gradient(layer):
    def with_gradient(kernel):
        return kernel, *torch.autograd.grad(kernel.sin().sum(), layer.weights)

    expected = with_gradient(block_by_block(layer.basisexpansion._expansion, layer.weights))
    ways = (False, 0, 0, 0), (True, 0, 1e18, 1e18), (True, 0, 1e18, -1e18), (True, 1e9, 0, 0)
    for has_table, index_size, costly, spare_cost in ways:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(block, "INDEX_SIZE", index_size)
            patch.setattr(block, "LONG_TABLE", 0)
            patch.setattr(block, "COSTLY_TABLE", costly)
            patch.setattr(joining, "SPARE_COST", spare_cost)
            for cls in IrrepBlock, rotated.RotatedBlock:
                patch.setattr(cls, "_prefers_table", lambda self, answer=has_table: answer)
            options = {"basis": layer.basis, "interpolation": layer.interpolation}
            ends = layer.in_type, layer.out_type
            kernel = FiltraBasisExpansion(*ends, layer.kernel_size, **options)(layer.weights)
        assert_close(with_gradient(kernel), expected, rtol=0, atol=1e-11)


def test_factors_over_the_modes_of_a_volume_give_the_tables_filter(monkeypatch):
    space = ESCNN.gspaces.rot3dOnR3()
    fields = space.type(*[space.fibergroup.bl_regular_representation(1)] * 2)
    by_table = FiltraBasisExpansion(fields, fields, 3, basis="filtra-smooth")
    monkeypatch.setattr(IrrepBlock, "_prefers_table", lambda self: False)
    in_factors = FiltraBasisExpansion(fields, fields, 3, basis="filtra-smooth")
    assert in_factors._expansion._blocks[0].constants.masters["filters"].shape == (10, 27)
    weights = torch.randn(by_table.dimension(), dtype=torch.float64)
    assert_close(in_factors(weights), by_table(weights), rtol=0, atol=1e-13)


def test_a_few_large_fields_do_not_pad_many_small_ones():
    space = ESCNN.space("C8")
    fields = space.type(space.regular_repr, space.quotient_repr(2), *[space.trivial_repr] * 500)
    expansion = FiltraBasisExpansion(fields, fields, 5)._expansion
    assert len(expansion._joined.constants.masters["weights"]) < 2 * expansion.dimension


def test_a_large_kernel_between_regular_fields_keeps_less_than_its_weights():
    fields = ESCNN.regular(ESCNN.space("C16"), 16)
    expansion = FiltraBasisExpansion(fields, fields, 17)._expansion
    tables = expansion._blocks[0].constants.masters.values()
    assert sum(table.size for table in tables) < expansion.dimension


@pytest.mark.parametrize("index_size", [0, 1e9])
def test_a_costly_table_computes_a_repeated_entry_once_and_is_fitted(index_size, monkeypatch):
    monkeypatch.setattr(block, "INDEX_SIZE", index_size)
    space = ESCNN.space("C8")
    fields = space.type(*[space.quotient_repr(2)] * 32)
    expansion = FiltraBasisExpansion(fields, fields, 7, basis="filtra-smooth")._expansion
    assert expansion._blocks[0].constants.masters["table"].shape[1] <= 4 * 4 * 49 / 3
    weights = torch.randn(expansion.dimension, dtype=torch.float64)
    assert_close(expansion.fit(expansion.filter(weights)), weights)
