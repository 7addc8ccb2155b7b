"""A checkpoint in another basis: `load_state_dict` refuses it, and `load_as_saved` opens it."""

import copy

import pytest
import torch
from escnn import group, nn
from support import ESCNN, images, on_a_point, run, with_random_bias
from torch.nn.utils import prune
from torch.testing import assert_close

from filtra_escnn import load_as_saved, use_basis

SAVED = [
    {"basis": "harmonic", "sigma": 0.7, "frequencies_cutoff": lambda r: r},
    {"basis": "filtra", "interpolation": "bilinear"},
    {"basis": "filtra-smooth"},
    {"basis": "filtra-smooth", "isotropic": True},
    {"basis": "harmonic", "isotropic": True},
]


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    "make", [group.octa_group, lambda: group.dihedral_group(4)], ids=["O", "D4"]
)
def test_a_linear_layer_refuses_a_stock_checkpoint_and_stays_as_it_was(make, strict):
    fields = on_a_point(make()).gspace.type(*make().irreps())
    stock = with_random_bias(nn.Linear(fields, fields))
    with use_basis("filtra-smooth"):
        layer = nn.Linear(fields, fields)
    average, x = copy.deepcopy(layer), images(layer)
    with pytest.raises(RuntimeError, match="basis='harmonic'.*load_as_saved"):
        layer.load_state_dict(stock.state_dict(), strict)
    assert_close(layer.state_dict(), average.state_dict(), rtol=0, atol=0)

    load_as_saved(layer, stock.state_dict(), strict)
    assert_close(run(layer, x), run(stock, x))
    assert torch.equal(layer.weights, stock.weights)  # So an optimiser's saved state fits.
    load_as_saved(layer, average.state_dict(), strict)
    assert torch.equal(run(layer, x), run(average, x))


@pytest.mark.filterwarnings("ignore:.*ignoring sigma")
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("basis", ["harmonic", "filtra-smooth"])
def test_a_mixed_checkpoint_opens_in_a_model_whose_code_names_no_basis(host, basis, training):
    saved = host.nn.SequentialModule(*(host.layer("C8", **options) for options in SAVED))
    tunings = [
        {k: v for k, v in each.items() if k in ("sigma", "frequencies_cutoff")} for each in SAVED
    ]
    with use_basis(basis):
        layers = [host.layer("C8", None, **tuning) for tuning in tunings]
    model = host.nn.SequentialModule(*layers).train(training)
    model.call = lambda x: run(model, x)  # No copy could follow this.
    parameters, x = list(model.parameters()), images(model)
    state = saved.train(training).state_dict()
    with pytest.raises(RuntimeError, match="load_as_saved"):
        model.load_state_dict(state)

    assert load_as_saved(model, state) == ([], [])
    assert_close(model.call(x), run(saved, x), rtol=1e-4, atol=1e-4)
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert_close(parameters, list(saved.parameters()), rtol=0, atol=0)
    assert [layer.training for layer in layers] == [training] * len(layers)


def test_a_misfit_changes_no_layer():
    model = torch.nn.Sequential(ESCNN.layer(), ESCNN.layer("C8"))
    other = torch.nn.Sequential(*(ESCNN.layer(basis="filtra-full") for _ in model))
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(RuntimeError, match="does not fit layer '1'"):
        load_as_saved(model, other.state_dict())
    assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_bad_arguments():
    layer, state = ESCNN.layer(), ESCNN.layer(basis="filtra-full").state_dict()
    with pytest.raises(TypeError, match="checkpoint is a str"):
        load_as_saved(layer, "model.pt")
    with pytest.raises(TypeError, match="model is a OrderedDict"):
        load_as_saved(state, state)
    with pytest.raises(RuntimeError, match="saved without their key"):
        load_as_saved(layer, dict(layer.named_parameters()))
    with pytest.raises(ValueError, match="no plain weights"):
        load_as_saved(prune.identity(layer, "weights"), state)
