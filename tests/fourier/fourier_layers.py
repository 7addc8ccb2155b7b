"""Random layers of every kind, and the check of each of their plans against dense in float64."""

import copy

import escnn.group
import numpy as np
import torch
from fourier_reference import assert_matches
from hypothesis import reject
from hypothesis import strategies as st
from reference_backend import dense_filter
from support import ESCNN, FILTRA_BASES, field_types, run

from filtra_escnn._conv.convolution import Convolution

GROUPS = ["C8", "D8", "C4", "D4", "D1", "D2", "D3", "D6", "C2", "C3", "C6", "C12"]


@st.composite
def any_layers(draw):
    basis = draw(st.sampled_from([*FILTRA_BASES, "harmonic"]))
    axis = draw(st.sampled_from([np.pi / 2, 0.0, np.pi / 4, np.pi / 3]))
    name = draw(st.sampled_from(GROUPS + ["SO2", "O2"] * (basis in ("harmonic", "filtra-smooth"))))
    if name in GROUPS:
        space = ESCNN.space(name, axis)
        parts = [draw(field_types(space)) for _ in range(2)]
    else:
        space = ESCNN.rotations(-1) if name == "SO2" else ESCNN.dihedral(-1, axis=axis)
        irreps = space.fibergroup.irreps()[:4]
        choices = st.sampled_from([*irreps, escnn.group.directsum(irreps, name="sum")])
        parts = [space.type(*draw(st.lists(choices, min_size=1, max_size=3))) for _ in range(2)]
    groups = draw(st.sampled_from([1, 1, 2]))
    types = [
        space.type(*part.representations * draw(st.sampled_from([1, 2, 5])) * groups)
        for part in parts
    ]
    options = {
        "kernel_size": draw(st.sampled_from([3, 1, 5] + [2, 4, 7] * (basis != "harmonic"))),
        "stride": draw(st.sampled_from([1, 2, (2, 1), 3, (1, 4)])),
        "padding": draw(st.sampled_from([0, 1, (2, 3)])),
        "dilation": draw(st.sampled_from([1, 1, 2, 3])),
    }
    cls = draw(st.sampled_from([ESCNN.nn.R2Conv, ESCNN.nn.R2Conv, ESCNN.nn.R2ConvTransposed]))
    try:
        return cls(
            *types, **options, groups=groups, basis=basis, algorithm="fourier", initialize=False
        )
    except ValueError as error:
        if any(words in str(error) for words in ("no equivariant", "is empty", "no symmetry")):
            reject()
        raise


def check_every_plan(layer, x):
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    exact = copy.deepcopy(layer).double()
    exact.algorithm = "dense"
    grad = torch.randn(layer.evaluate_output_shape(x.shape))

    def results(layer, x):
        y = run(layer, x.requires_grad_())
        return y, *torch.autograd.grad(y, [x, *layer.parameters()], grad.to(y))

    expected = results(exact, x.detach().double())
    whole = layer._convolution
    assert whole.plans
    for plan in whole.plans:
        layer._convolution = convolution = Convolution(whole.geometry, whole.basis, "fourier")
        convolution.plans = [plan]
        rows = convolution.choose(layer, x, False)[0].expand(layer)[0]
        assert_matches(
            dense_filter(rows.detach().double(), plan), exact.expand_parameters()[0].detach()
        )
        actual = results(layer.train(), x.detach())
        for ours, theirs in zip(actual, expected, strict=True):
            assert_matches(ours, theirs)
        with torch.no_grad():
            assert_matches(run(layer.eval(), x), expected[0])
    layer._convolution = whole
