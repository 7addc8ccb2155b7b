"""Saving and loading. The files in tests/format_1 are a promise: never write them again."""

import io
import itertools
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support import PIXEL_BASES, images, run, vector
from torch.testing import assert_close

import filtra_escnn

STORED = Path(__file__).parents[1] / "format_1"
STATES = {"fresh": lambda layer: layer, "training": lambda x: x.train(), "eval": lambda x: x.eval()}


@pytest.mark.parametrize("saved,loading", itertools.product(STATES, STATES))
def test_any_mode_loads_into_any_other(host, saved, loading):
    source, target = STATES[saved](host.layer()), STATES[loading](host.layer())
    file = io.BytesIO()
    torch.save(source.state_dict(), file)
    file.seek(0)
    target.load_state_dict(torch.load(file, weights_only=True), strict=True)
    x = images(source)
    assert torch.equal(run(target, x), run(source, x))


def test_a_checkpoint_holds_little_besides_the_parameters(host):
    layer = host.layer().eval()
    extra = {k: v.numel() for k, v in layer.state_dict().items() if k not in ("weights", "bias")}
    assert list(extra) == ["filtra_format_1__filtra__kriging"] and sum(extra.values()) < 2000


def test_safetensors(host, tmp_path):
    source, target = host.layer(), host.layer()
    safetensors.torch.save_model(source, tmp_path / "layer.safetensors")
    safetensors.torch.load_model(target, tmp_path / "layer.safetensors")
    assert torch.equal(target.filter, source.filter)


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    "saved,loading,message",
    [
        ({"basis": "filtra"}, {"basis": "filtra-full"}, "'filtra-full'.*checkpoint has.*'filtra',"),
        ({"interpolation": "nearest"}, {}, "'kriging'.*checkpoint has.*'nearest'"),
        ({"basis": "harmonic"}, {}, "'filtra'.*checkpoint has basis='harmonic'.*convert"),
        ({}, {"basis": "harmonic"}, "'harmonic'.*checkpoint has basis='filtra'"),
    ],
)
def test_another_basis_is_refused_and_nothing_is_lost(host, saved, loading, message, strict):
    space = host.space("C4")
    ends = host.scalars(space), host.regular(space, 2)  # The FILTRA shapes all match here.
    source, target = (
        torch.nn.Sequential(host.nn.R2Conv(*ends, 3, **{"basis": "filtra", **options}))
        for options in (saved, loading)
    )
    before = target[0].weights.clone()
    with pytest.raises(RuntimeError, match=f"layer '0' has.*{message}"):
        target.load_state_dict(source.state_dict(), strict=strict)
    assert torch.equal(target[0].weights, before)


def test_a_later_format_is_refused(host):
    state = {k.replace("format_1", "format_2"): v for k, v in host.layer().state_dict().items()}
    with pytest.raises(RuntimeError, match="format_2.*upgrade"):
        host.layer().load_state_dict(state)


def test_a_partial_checkpoint_may_leave_a_layer_out(host):
    assert "weights" in host.layer().load_state_dict({}, strict=False).missing_keys


def stored_model(host, group, basis, interpolation):
    """Every kind of block, with fields out of order, a restriction, groups and a transpose."""
    nn, space = host.nn, host.space(group)
    cyclic = group[0] == "C"
    quotient = space.quotient_repr(2 if cyclic else (0, 1))
    fields = [space.regular_repr, space.trivial_repr, vector(space), quotient, space.regular_repr]
    mixed, regular = nn.FieldType(space, fields), host.regular(space, 2)
    subgroup = 4 if cyclic else (0, 2)
    narrow = regular.restrict(subgroup)
    with filtra_escnn.use_basis(basis, interpolation=interpolation):
        return nn.SequentialModule(
            nn.R2Conv(mixed, mixed, 5, padding=2),
            nn.R2Conv(mixed, regular, 2),
            nn.R2ConvTransposed(regular, regular, 2, groups=2),
            nn.RestrictionModule(regular, subgroup),
            nn.R2Conv(narrow, narrow, 1),
        ).double()


STORED_CASES = [
    *itertools.product(["C8", "D4"], PIXEL_BASES, ["kriging"]),
    *itertools.product(["C8"], ["filtra"], ["bilinear", "bicubic", "nearest"]),
]


@pytest.mark.parametrize("case", STORED_CASES, ids="_".join)
def test_format_1_gives_its_stored_outputs(host, case):
    stored = safetensors.torch.load_file(STORED / f"{'_'.join(case)}.safetensors")
    x, y = stored.pop("input"), stored.pop("output")
    model = stored_model(host, *case)
    model.load_state_dict(stored)
    assert_close(run(model, x.double()), y, rtol=0, atol=1e-8)


def test_a_whole_saved_model_gives_its_stored_outputs(host):
    model, x, y = torch.load(STORED / f"whole_{host.name}.pt", weights_only=False)
    assert_close(run(model, x), y, rtol=0, atol=1e-8)
