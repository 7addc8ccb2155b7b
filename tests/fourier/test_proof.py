"""Irreps of every type and size reach the kernel, and a plan that is wrong never does."""

import functools

import numpy as np
import pytest
import torch
from escnn import group as groups
from escnn import gspaces
from fourier_layers import check_every_plan
from support import ESCNN, run

from filtra_escnn import which_algorithm
from filtra_escnn._fourier.cpu import matrices, proof
from filtra_escnn._fourier.keys import plan_from_key
from filtra_escnn._math.fields import FieldKind

C, D = groups.cyclic_group, groups.dihedral_group
# With complex irreps of the sizes 2, 4, 6 and 8, and real ones of 4. The quaternionic ones are
# in tests/math/test_any_group.py, since escnn has no finite group with them.
PRODUCTS = {
    "C3 × D4": lambda: [C(3), D(4)],
    "D3 × C4": lambda: [D(3), C(4)],
    "C5 × D3": lambda: [C(5), D(3)],
    "C3 × C4": lambda: [C(3), C(4)],
    "D3 × D4": lambda: [D(3), D(4)],
    "C3 × C2 × D3": lambda: [C(3), C(2), D(3)],
    "C3 × O": lambda: [C(3), groups.octa_group()],
    "C3 × D3 × D3": lambda: [C(3), D(3), D(3)],
}


def linear(name, fields, **options):
    space = gspaces.no_base_space(functools.reduce(groups.direct_product, PRODUCTS[name]()))
    largest = max(space.fibergroup.irreps(), key=lambda irrep: irrep.size)
    kinds = {"regular": [space.regular_repr] * 2, "mixed": [largest, space.regular_repr, largest]}
    return ESCNN.nn.Linear(*[space.type(*kinds[fields])] * 2, basis="filtra", **options)


@pytest.mark.parametrize("fields", ["regular", "mixed"])
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (i > 1)) for i, n in enumerate(PRODUCTS)]
)
def test_products_of_groups(name, fields):
    layer = linear(name, fields, algorithm="fourier")
    check_every_plan(layer, torch.randn(37, layer.in_type.size))


@pytest.fixture
def fresh_plans(monkeypatch):
    monkeypatch.setattr(matrices, "_by_kinds", {})
    plan_from_key.cache_clear()
    yield
    plan_from_key.cache_clear()


def test_a_field_that_is_split_in_the_wrong_basis_is_caught(fresh_plans, monkeypatch):
    def turned(kind, group, split=FieldKind.split):
        first, *others = sorted(split(kind, group), key=lambda copy: -len(copy.rows))
        return first._replace(columns=first.columns[:, ::-1], rows=first.rows[::-1]), *others

    monkeypatch.setattr(FieldKind, "split", turned)
    space = gspaces.no_base_space(groups.direct_product(C(3), D(4)))
    layer = ESCNN.nn.Linear(*[ESCNN.regular(space, 16)] * 2, basis="filtra")
    x = torch.randn(256, layer.in_type.size)
    algorithm, reason = which_algorithm(layer, x)
    assert algorithm == "dense" and "off the filter between fields of size 24 and 24" in reason
    assert torch.equal(run(layer, x), layer.export()(x))
    layer.algorithm = "fourier"
    with pytest.raises(ValueError, match="off the filter"):
        run(layer, x)


def found(space, cls=ESCNN.nn.R2Conv):
    fields = space.type(*space.fibergroup.irreps()[:3])
    layer = cls(fields, fields, 3, basis="filtra-smooth", algorithm="fourier")
    return matrices.matrices_of(layer._convolution.plans[-1])


STEPS = {
    "mix": lambda m: m.sources[-1].on_images.mix.matrix,
    "modes": lambda m: m.sources[-1].on_images.filtering[1].matrix,
    "coupling": lambda m: m.sources[-1].on_images.coupling.matrix,
    "packing": lambda m: m.sources[-1].on_filters.coupling.matrix,
    "weights": lambda m: m.transfers[-1][-1].matrix,
    "collect": lambda m: m.targets[-1].collect.matrix,
    "transposition": lambda m: matrices.transpositions(m)[-1][-1],
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("group", ["C8", "O(3)"])
def test_one_wrong_number_in_any_step_is_caught(step, group, monkeypatch):
    full = gspaces.flipRot3dOnR3
    right = found(ESCNN.space(group)) if group == "C8" else found(full(), ESCNN.nn.R3Conv)
    matrix, is_transposed = STEPS[step](right), step == "transposition"
    assert proof.why_wrong(right, is_transposed) is None
    wrong = matrix.data.copy()
    wrong[np.abs(wrong).argmax()] *= 1.01
    monkeypatch.setattr(matrix, "data", wrong)
    assert "off the filter" in proof.why_wrong.__wrapped__(right, is_transposed)


def test_the_matrices_serve_any_number_of_fields():
    layers = [
        ESCNN.nn.R2Conv(*[ESCNN.regular(ESCNN.space("C8"), n)] * 2, 3, basis="filtra-smooth")
        for n in (2, 5)
    ]
    first, second = (matrices.matrices_of(layer._convolution.plans[-1]) for layer in layers)
    assert first is second
