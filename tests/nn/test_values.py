"""What the modules compute, and what they refuse."""

import escnn.group
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from nn_cases import TYPES, build, cases, last, planar, type_called
from support import ESCNN, images, relative_gap, run
from torch.testing import assert_close

import filtra_escnn
import filtra_escnn.nn as fnn
from filtra_escnn._hosts import is_filtra
from filtra_escnn._hosts.geometric import geometric

NORMS = "GroupNorm", "InstanceNorm", "LayerNorm", "RMSNorm", "RMSNorm-biased"


@cases()
def test_equivariance(name, fields):
    """Each module treats all pixels alike, so any reordering of them stands for the group's."""
    module = build(name, fields).double()
    x, fields = images(module, 3, dtype=torch.float64), module.in_type
    options = {"tokens": 2} if x.ndim == 2 and name == "SelfAttention" else {}

    def moved(g, x):
        y = torch.einsum("oi,bi...->bo...", torch.tensor(fields.representation(g)), x)
        return y.transpose(2, 3).flip(2) if y.ndim > 2 else y

    y = module(geometric(x, fields), **options).tensor
    for g in list(fields.fibergroup.testing_elements())[1:8]:
        turned = module(geometric(moved(g, x), fields), **options).tensor
        assert relative_gap(turned, moved(g, y)) < 1e-12


def slow_norm(name, module, x):
    fields = module.in_type.representations
    owners = torch.tensor([i for i, field in enumerate(fields) for _ in range(field.size)])
    shifts = torch.tensor(
        ["pointwise" in f.supported_nonlinearities or f.is_trivial() for f in fields]
    )[owners]
    groups = {"GroupNorm": torch.arange(len(owners)) * 2 // len(owners), "InstanceNorm": owners}
    pixels = x.reshape(*x.shape[:2], -1).movedim(1, -1)
    axes, group_of = ((1, 2), groups[name]) if name in groups else (2, 0 * owners)
    y = torch.zeros_like(pixels)
    for group in group_of.unique():
        own, centred = group_of == group, (group_of == group) & shifts
        values = pixels
        if centred.any() and "RMS" not in name:
            values = pixels - pixels[..., centred].mean(axes, keepdim=True) * centred
        squares = values[..., own].square().mean(axes, keepdim=True)
        y = y + values / (squares + (module.eps or torch.finfo(x.dtype).eps)).sqrt() * own
    y = y * module.weight[owners]
    y = y if module.bias is None else y + module.bias[owners] * shifts
    return y.movedim(-1, 1).reshape(x.shape)


@pytest.mark.parametrize("fields", TYPES)
@pytest.mark.parametrize("name", NORMS)
def test_a_norm_and_its_gradients_follow_the_rule(name, fields):
    module = build(name, fields).double()
    x = 2 * images(module, 3, dtype=torch.float64) + 1
    seed = torch.randn_like(x)
    for input in x.clone().requires_grad_(), last(x).requires_grad_():
        actual, expected = (
            (y, torch.autograd.grad(y, [input, *module.parameters()], seed))
            for y in (run(module, input), slow_norm(name, module, input))
        )
        assert_close(actual, expected, rtol=1e-9, atol=1e-9)


def test_on_scalars_the_norms_are_torchs(host):
    fields, x = planar(host, "C4", "s" * 6), torch.randn(2, 6, 4, 5) * 1e-2
    for ours, theirs in [
        (fnn.GroupNorm(fields, 3), torch.nn.GroupNorm(3, 6)),
        (fnn.InstanceNorm(fields), torch.nn.InstanceNorm2d(6, affine=True)),
        (fnn.LayerNorm(fields), torch.nn.LayerNorm(6)),
        (fnn.LayerNorm(fields, 1e-3, affine=False), torch.nn.LayerNorm(6, 1e-3, False)),
        (fnn.RMSNorm(fields), torch.nn.RMSNorm(6)),
    ]:
        assert_close(ours.state_dict(), theirs.state_dict())
        state = {key: torch.randn(6) for key in theirs.state_dict()}
        ours.load_state_dict(state), theirs.load_state_dict(state)
        axis = 1 if ours.spans_pixels else -1
        assert_close(run(ours, x), theirs(x.movedim(1, axis)).movedim(axis, 1))
        ours.reset_parameters(), theirs.reset_parameters()
        assert_close(ours.state_dict(), theirs.state_dict())


def test_half_precision_holds_large_values():
    module = build("LayerNorm", "mixed")
    x = 1000 * images(module, 3)
    assert relative_gap(run(module, x.half()), run(module, x)) < 2e-3


def test_modulation():
    fields = planar(ESCNN, "C4", "rvs")
    x, (scale, shift) = torch.randn(2, 7, 4, 5), torch.randn(2, 2, 3, 1, 1)
    owners, shifts = [0, 0, 0, 0, 1, 1, 2], torch.tensor([1, 0, 1]).view(3, 1, 1)
    module, point = fnn.Modulation(fields), ESCNN.gspaces.no_base_space(fields.fibergroup)
    expected = x * scale[:, owners] + (shift * shifts)[:, owners]
    for form in (
        torch.clone,
        lambda t: t.flatten(1),
        lambda t: t.expand(2, 3, 4, 5),
        lambda t: ESCNN.scalars(point, 3)(t.flatten(1)),
    ):
        assert_close(module(fields(x), form(scale), form(shift)).tensor, expected)
    assert_close(module(fields(x), scale[0].flatten()).tensor, x * scale[:1, owners])
    assert_close(run(fnn.Modulation(fields, layer_scale=0.25), x), x / 4)
    assert not list(module.parameters())


@pytest.mark.parametrize("fields", ["mixed", "point"])
def test_attention_is_torchs_with_the_expanded_projections(fields):
    module = build("SelfAttention", fields)
    x = images(module, 3, batch=6)
    twin = torch.nn.MultiheadAttention(x.shape[1], 2, batch_first=True)
    names = "in_proj_weight", "in_proj_bias", "out_proj.weight", "out_proj.bias"
    values = *module.qkv.expand_parameters(), *module.out.expand_parameters()
    twin.load_state_dict({name: v.squeeze() for name, v in zip(names, values, strict=True)})

    def by_twin(tokens):
        sequences = x.movedim(1, -1).reshape(-1, tokens, x.shape[1])
        return twin(*[sequences] * 3)[0].reshape(x.movedim(1, -1).shape).movedim(-1, 1)

    assert_close(run(module, x), by_twin(x[0, 0].numel()))
    if x.ndim == 2:
        assert_close(module(module.in_type(x), tokens=3).tensor, by_twin(3))


@pytest.mark.parametrize("fields", ["regular", "volume", "point"])
def test_the_projections_follow_use_basis(fields):
    with filtra_escnn.use_basis("filtra-full", algorithm="dense"):
        module = build("SelfAttention", fields)
    assert {(p.basis, p.algorithm) for p in (module.qkv, module.out)} == {("filtra-full", "dense")}
    with filtra_escnn.use_basis("harmonic"):
        module = build("SelfAttention", fields)
    assert not any(map(is_filtra, module.children()))


def test_what_cannot_be_equivariant_is_refused():
    regular, mixed = type_called("regular"), planar(ESCNN, "C4", "rvv")
    stretched = escnn.group.change_basis(mixed.representations[1], np.diag([1.0, 2]), "stretched")
    x, film, attention = (
        mixed(torch.ones(2, 8, 3, 3)),
        fnn.Modulation(mixed),
        build("SelfAttention", "point"),
    )
    rows = attention.in_type(images(attention, batch=5))
    for message, call in {
        "groups=8 .* whole fields; use one of 1, 2, 4$": lambda: fnn.GroupNorm(regular, 8),
        "groups=3 .* use one of 1, 2$": lambda: fnn.GroupNorm(mixed, 3),
        "groups=0 is too small": lambda: fnn.GroupNorm(mixed, 0),
        "heads=4 .* use one of 1, 2$": lambda: fnn.SelfAttention(mixed, 4),
        "irrep_1.* use scalar.*NormNonLinearity": lambda: fnn.Pointwise(mixed, F.silu),
        "its own slope": lambda: fnn.Pointwise(regular, torch.nn.PReLU(32)),
        r"use torch.nn.SiLU\(\)": lambda: fnn.Pointwise(regular, torch.nn.SiLU),
        "in_type=32 is no field type": lambda: fnn.LayerNorm(32),
        "eps=-1": lambda: fnn.LayerNorm(mixed, -1),
        "stretched, whose length": lambda: fnn.RMSNorm(mixed.gspace.type(stretched)),
        r"scale has the shape \[2, 8\].*\[2, 3\]": lambda: film(x, torch.ones(2, 8)),
        r"shift has the shape \[4, 3\]": lambda: film(x, None, torch.ones(4, 3)),
        "scale has the type .* not invariant": lambda: film(x, x),
        "scale is a float": lambda: film(x, 2.0),
        "use a divisor of 5": lambda: attention(rows, tokens=2),
        "for no base space": lambda: fnn.SelfAttention(mixed)(x, tokens=2),
        "use a grid": lambda: fnn.SelfAttention(mixed)(mixed(torch.ones(5, 8), torch.ones(5, 2))),
        "input is a Tensor": lambda: film(x.tensor),
        "input has the type": lambda: fnn.LayerNorm(regular)(x),
    }.items():
        with pytest.raises((ValueError, TypeError, AssertionError), match=message):
            call()
