"""`FiltraBasisExpansion` in a user's own module."""

import copy
import pickle

import escnn.gspaces
import pytest
import torch
from support import E2CNN, ESCNN, FILTRA_BASES, images
from torch.testing import assert_close

import filtra_escnn
from filtra_escnn import FiltraBasisExpansion


class Mine(torch.nn.Module):
    def __init__(self, fields, basis):
        super().__init__()
        self.in_type = self.out_type = fields
        self.expansion = FiltraBasisExpansion(fields, fields, 3, basis=basis)
        self.weights = torch.nn.Parameter(torch.empty(self.expansion.dimension()))
        self.expansion.initialize(self.weights)

    def forward(self, x):
        return torch.conv2d(x, self.expansion(self.weights).unflatten(2, (3, 3)))


@pytest.mark.parametrize("basis", FILTRA_BASES)
def test_it_gives_a_layers_filter_and_follows_its_module(host, basis):
    mine, layer = Mine(host.mixed("C8"), basis).double(), host.layer("C8", basis).double()
    assert list(mine.state_dict()) == ["weights"]
    assert torch.equal(mine.expansion(layer.weights), layer.filter.flatten(2))
    assert filtra_escnn.equivariance_error(mine, size=5, samples=2).on_grid < 1e-12
    x = images(mine, dtype=torch.float64)
    for twin in copy.deepcopy(mine), pickle.loads(pickle.dumps(mine)):
        assert torch.equal(twin(x), mine(x))
    assert mine.to("meta")(x.to("meta")).is_meta


def test_it_compiles_and_batches():
    torch.compiler.reset()
    mine = Mine(ESCNN.mixed("C8"), "filtra-smooth")
    x, weights = images(mine), torch.randn(3, mine.expansion.dimension())
    assert_close(torch.compile(mine, fullgraph=True, backend="eager")(x), mine(x))
    assert_close(torch.vmap(mine.expansion)(weights)[2], mine.expansion(weights[2]))


IN_SPACE = ESCNN.scalars(escnn.gspaces.rot2dOnR3(4))
CONTINUOUS = ESCNN.scalars(ESCNN.space("SO2"))


@pytest.mark.parametrize(
    "given,error,message",
    [
        ({"basis": "harmonic"}, ValueError, "basis='harmonic'.*'filtra-smooth'"),
        ({"kernel_size": 34}, ValueError, "kernel_size=34.*33"),
        ({"kernel_size": "3"}, TypeError, "kernel_size='3'"),
        ({"basis": "filtra-smooth", "interpolation": "nearest"}, ValueError, "no meaning"),
        ({"in_type": ESCNN.space("C4").regular_repr}, TypeError, "in_type=.*FieldType"),
        ({"out_type": ESCNN.mixed("C8")}, ValueError, "one gspace"),
        ({"out_type": E2CNN.mixed()}, ValueError, "escnn.*e2cnn"),
        ({"in_type": IN_SPACE, "out_type": IN_SPACE, "kernel_size": 10}, ValueError, "use 9"),
        ({"in_type": CONTINUOUS, "out_type": CONTINUOUS}, ValueError, "'filtra-smooth'"),
    ],
)
def test_bad_arguments(given, error, message):
    arguments = {"in_type": ESCNN.mixed(), "out_type": ESCNN.mixed(), "kernel_size": 3}
    with pytest.raises(error, match=message):
        FiltraBasisExpansion(**arguments | given)


def test_bad_weights():
    expansion = FiltraBasisExpansion(ESCNN.mixed(), ESCNN.mixed(), 1)
    for call in expansion, expansion.initialize:
        with pytest.raises(ValueError, match=rf"\(5,\).*\({expansion.dimension()},\)"):
            call(torch.zeros(5))
        with pytest.raises(TypeError, match="torch.int64.*floating"):
            call(torch.ones(expansion.dimension(), dtype=torch.int64))
    with pytest.raises(IndexError, match="name=-1"):
        expansion.get_element_info(-1)
