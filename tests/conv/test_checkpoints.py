"""Saving and loading."""

import io
import itertools

import pytest
import safetensors.torch
import torch
from support import images, run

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
