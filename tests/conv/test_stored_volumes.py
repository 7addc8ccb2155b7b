"""Stored layers beyond the plane. Their files are a promise: never write them again."""

import copy
import json

import pytest
import torch
from escnn import group, gspaces, nn
from safetensors.torch import load_file
from support import ROOT, on_a_point, run
from torch.testing import assert_close
from volumes import marked, mixed

import filtra_escnn

FORMAT_1, FORMAT_3 = ROOT / "tests" / "format_1", ROOT / "tests" / "format_3"


def old_model(**options):
    """The program that saved it, when `use_basis` left all three harmonic."""
    space, point = gspaces.rot2dOnR3(3), gspaces.no_base_space(group.klein4_group())
    scalar, mixed = space.type(space.trivial_repr), space.type(space.regular_repr, space.irrep(1))
    fields = point.type(point.regular_repr, point.trivial_repr)
    with pytest.warns(UserWarning, match="ignoring"), filtra_escnn.use_basis("filtra-smooth"):
        options = {"frequencies_cutoff": lambda r: r} | options
        layers = {
            "conv": nn.R3Conv(scalar, mixed, 3, padding=1, **options),
            "up": nn.R3ConvTransposed(mixed, scalar, 3, stride=2),
            "linear": nn.Linear(fields, fields),
        }
    return torch.nn.ModuleDict(layers)


def old_checkpoint():
    state = load_file(FORMAT_1 / "volumes_under_use_basis.safetensors")
    return state, [state.pop(n) for n in ("volume", "volume_output", "vector", "vector_output")]


def test_layers_that_use_basis_left_harmonic_open_in_the_same_program():
    state, (volume, volume_output, vector, vector_output) = old_checkpoint()
    for model in old_model(), copy.deepcopy(old_model().eval()):
        parameters = list(model.parameters())
        assert {layer.basis for layer in model.values()} == {"filtra-smooth"}
        with pytest.raises(RuntimeError, match="load_as_saved"):
            model.load_state_dict(state)
        filtra_escnn.load_as_saved(model, state)
        assert_close(run(model["up"], run(model["conv"], volume)), volume_output)
        assert_close(run(model["linear"], vector), vector_output)
        # An optimiser that was made before the load still holds them, in the shapes of its state.
        assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
        assert model["conv"].algorithm == "auto" and model.state_dict().keys() == state.keys()


def test_their_training_goes_on_from_the_optimisers_state():
    def step(layer, optimiser):
        optimiser.zero_grad()
        run(layer, x).square().sum().backward()
        optimiser.step()

    fields = gspaces.invOnR3().type(gspaces.invOnR3().regular_repr)
    old, x = nn.R3Conv(fields, fields, 3), torch.randn(1, 2, 3, 3, 3)
    with filtra_escnn.use_basis("filtra"):
        new = nn.R3Conv(fields, fields, 3)
    before, after = (torch.optim.Adam(layer.parameters()) for layer in (old, new))
    step(old, before)
    filtra_escnn.load_as_saved(new, old.state_dict())
    after.load_state_dict(copy.deepcopy(before.state_dict()))
    step(old, before), step(new, after)
    assert_close(list(new.parameters()), list(old.parameters()))


def test_such_a_checkpoint_of_other_rings_is_refused():
    model = old_model(frequencies_cutoff=lambda r: 2 * r)
    with pytest.raises(RuntimeError, match="does not fit layer 'conv'"):
        filtra_escnn.load_as_saved(model, old_checkpoint()[0])
    assert {layer.basis for layer in model.values()} == {"filtra-smooth"}


def conv(name, basis, size):
    """From every kind of field, into few."""
    fields = mixed(name)
    last = fields.gspace.type(fields.representations[-1])
    return nn.R3Conv(fields, last, size, basis=basis, dtype=torch.float64)


def regular(name, basis):
    fields = mixed(name).gspace.type(mixed(name).gspace.regular_repr)
    return nn.R3ConvTransposed(fields, fields, 2, basis=basis, dtype=torch.float64)


def linear():
    fields = on_a_point(group.direct_product(group.cyclic_group(3), group.cyclic_group(4)))
    return nn.Linear(fields, fields, basis="filtra", dtype=torch.float64)


STORED = {
    "C8": lambda: conv("C8", "filtra-smooth", 5),
    "C6 about x": lambda: conv("C6 about x", "filtra-smooth", 3),
    "D8 paper": lambda: conv("D8", "filtra", 3),
    "D8": lambda: regular("D8", "filtra-smooth"),
    "octahedral": lambda: conv("octahedral", "filtra-full", 3),
    "whole cube": lambda: regular("whole cube", "filtra"),
    "icosahedral": lambda: conv("icosahedral", "filtra-smooth", 3),
    "whole cylinder": lambda: conv("whole cylinder", "filtra-smooth", 4),
    "SO(3)": lambda: conv("SO(3)", "filtra-smooth", 5),
    "O(3)": lambda: conv("O(3)", "filtra-smooth", 6),
    "linear": linear,
}


def fixed_input(layer):
    sides = [1 if "Transposed" in type(layer).__name__ else getattr(layer, "kernel_size", 0)]
    shape = 1, layer.in_type.size, *sides * layer.space.dimensionality
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float64).square().sin().view(shape)


@pytest.mark.parametrize("name", marked(STORED))
def test_format_3_gives_its_stored_outputs_and_is_written_as_before(name):
    files = load_file(FORMAT_3 / "layers.safetensors").items()
    state = {key.partition("/")[2]: value for key, value in files if key.startswith(f"{name}/")}
    layer, output = STORED[name](), state.pop("output")
    layer.load_state_dict(state)
    assert_close(run(layer, fixed_input(layer)), output, rtol=0, atol=1e-8)
    assert_close(layer.state_dict(), state, rtol=0, atol=0, check_dtype=False)


def test_keys_in_format_3_give_their_stored_outputs():
    cases = json.loads((FORMAT_3 / "plans.json").read_text())
    for key, *tensors in cases:
        x, rows, y = map(torch.tensor, tensors)
        window = [1] * (x.dim() - 2), [0] * (x.dim() - 2)
        assert_close(torch.ops.filtra_escnn.fourier_conv2d(x, rows, None, key, *window), y)
    assert len(cases) == 6
