"""The expansion of float32 weights, against that in float64."""

import copy

import pytest
import torch
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from support import ESCNN, FILTRA_BASES, GROUPS, field_types
from torch.testing import assert_close


def with_gradient(function, weights):
    kernel = function(weights := weights.detach().requires_grad_())
    seed = torch.arange(kernel.numel()).view(kernel.shape).double().sin()
    return [t.double() for t in (kernel, *torch.autograd.grad(kernel, weights, seed.to(kernel)))]


def assert_agrees(function, weights):
    for ours, exact in zip(
        *(with_gradient(function, w) for w in (weights, weights.double())), strict=True
    ):
        assert_close(ours, exact, rtol=0, atol=1e-5 * float(exact.detach().abs().max()))


def regular_layer(group="C8", size=3, basis="filtra-full", fields=(7, 5)):
    sides = (ESCNN.regular(ESCNN.space(group), count) for count in fields)
    return ESCNN.nn.R2Conv(*sides, size, basis=basis)


@settings(max_examples=30)
@given(st.data(), st.sampled_from(GROUPS), st.sampled_from(FILTRA_BASES), st.integers(1, 5))
def test_any_filter(data, group, basis, size):
    space = ESCNN.space(group)
    sides = [space.type(*data.draw(field_types(space)).representations * n) for n in (5, 3)]
    try:
        layer = ESCNN.nn.R2Conv(*sides, size, basis=basis)
    except ValueError as error:
        if "no equivariant" not in str(error):
            raise
        reject()
    assert_agrees(layer.basisexpansion, layer.weights)


@pytest.mark.parametrize("group", ["C8", "D4", "C3", "D3"])
@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("of_cosets", [False, True])
def test_first_rows(group, size, of_cosets):
    layer = regular_layer(group, size)
    basis = layer._convolution.basis
    assert_agrees(lambda weights: basis.first_rows(layer, weights, of_cosets), layer.weights)
    rows = basis.targets[0].channels[:, basis.group.cosets[: None if of_cosets else 1]].ravel()
    assert_close(basis.first_rows(layer, layer.weights, of_cosets), layer.filter[rows].flatten(2))


def test_second_derivatives_batches_of_gradients_and_strided_weights():
    layer = regular_layer(fields=(2, 3))

    def derivatives(weights):
        kernel = layer.basisexpansion(weights.requires_grad_().repeat_interleave(2)[::2])
        seeds = torch.stack([kernel.cos(), kernel.sin()]).detach()
        (first,) = torch.autograd.grad(kernel.sin().sum(), weights, create_graph=True)
        batched = torch.autograd.grad(kernel, weights, seeds, True, is_grads_batched=True)
        return first, batched, torch.autograd.grad(first.square().sum(), weights)

    weights = layer.weights.detach()
    assert_close(
        derivatives(weights), derivatives(weights.double()), rtol=1e-4, atol=1e-3, check_dtype=False
    )


def test_a_table_that_has_been_used_can_be_copied():
    layer = regular_layer()
    basis, expected = layer._convolution.basis, layer.basisexpansion(layer.weights)
    assert torch.equal(copy.deepcopy(basis).filter(layer, layer.weights), expected)
