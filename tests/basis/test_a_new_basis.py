"""The steps of "Adding a basis" in docs/internals/architecture.md."""

import functools
import pickle

import pytest
import torch
from support import ESCNN, grid_error, images, relative_gap, run

import filtra_escnn
from filtra_escnn._math.bases import FILTRA_BASES, Traits
from filtra_escnn._math.pixels import PixelFilters
from filtra_escnn._math.space import SmoothFilters


class Rings(SmoothFilters):
    """Towards regular fields, only the filters that no rotation changes."""

    @functools.cached_property
    def _transformed(self):
        rings = self.modes.of_frequency(0)
        return rings.filters.real.T[None].repeat(len(self.group.cosets), 0), rings.radii


ROWS = {
    "filtra-rings": Traits(Rings, is_smooth=True),
    "filtra-cubic": Traits(lambda group, size: PixelFilters(group, size, "bicubic")),
}


@pytest.mark.parametrize("name", ROWS)
def test_a_row_in_the_table_is_all_that_a_basis_needs(name, monkeypatch):
    monkeypatch.setitem(FILTRA_BASES, name, ROWS[name])
    with filtra_escnn.use_basis(name):
        layer = ESCNN.layer("C8", basis=None, algorithm="fourier")
    x, smooth = images(layer), ESCNN.layer("C8", "filtra-smooth")
    assert layer.basis == name and layer.weights.shape != smooth.weights.shape
    assert relative_gap(run(layer, x), layer.export()(x)) < 1e-5
    assert torch.equal(run(pickle.loads(pickle.dumps(layer)), x), run(layer, x))
    with pytest.raises(RuntimeError, match=f"the checkpoint has basis='{name}'"):
        smooth.load_state_dict(layer.state_dict())
    converted, residuals = filtra_escnn.convert(layer, name, algorithm="dense")
    assert max(residuals.values()) < 1e-5
    assert grid_error(converted.double()) < 1e-12
