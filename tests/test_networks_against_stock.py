"""The networks behind the headline figures, at their full size, against an unpatched host."""

import copy
from unittest import mock

import pytest
import torch
from networks import NETWORKS, tensors
from stock_networks import convolutions, smooth, step
from support import ROOT, python, relative_gap

import filtra_escnn
from filtra_escnn._jit import runtime

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(runtime.TARGET.name not in ("avx2", "avx512"), reason="needs AVX2"),
    pytest.mark.filterwarnings("ignore:.* is off centre"),
]
BASES = "harmonic", "filtra-smooth"
# The gradient of a bias sums terms that mostly cancel. In the transposed U-Net, torch's own
# convolutions leave it 5e-5 from its value in float64, and each side has such an error.
OUTPUTS, GRADIENTS = 5e-5, 2e-4


def build(name, basis):
    with filtra_escnn.use_basis(basis, algorithm="auto"):
        return NETWORKS[name](NETWORKS[name].usual_host, NETWORKS[name].fields)


def for_stock(model, basis):
    """The parameters that a stock model shares, and the filters of the layers where it does not."""
    layers = {} if basis == "harmonic" else convolutions(model)
    named = model.named_parameters()
    shared = {name: value for name, value in named if name.rpartition(".")[0] not in layers}
    return shared, {name: layer.expand_parameters() for name, layer in layers.items()}


def test_outputs_and_gradients_are_those_of_stock(tmp_path):
    ours, reached, gaps = {}, set(), {}
    for name in NETWORKS:
        given = []
        for basis in BASES:
            model, pooled = build(name, basis), {}
            with mock.patch.object(runtime, "run", wraps=runtime.run) as library:
                results = step(model, list(model.parameters()), pooled)
            called = {call.args[0] for call in library.call_args_list}
            assert called >= {"forward", "gradients"}, name
            reached |= called
            shared, filters = for_stock(model, basis)
            given.append((shared, filters, pooled))
            expanded = [t for both in filters.values() for t in both if t is not None]
            ours[name, basis] = model, [*shared.values(), *expanded], results
        torch.save((NETWORKS[name].fields, given), tmp_path / f"{name}.given")
    python(ROOT / "tests/stock_networks.py", tmp_path)

    for (name, basis), (model, leaves, (outputs, gradients, inferred)) in ours.items():
        stock = torch.load(tmp_path / f"{name}.pt")[BASES.index(basis)]
        expected = torch.autograd.grad(leaves, list(model.parameters()), stock[1])
        gaps[name, basis] = (
            max(map(relative_gap, outputs + inferred, stock[0] + stock[2])),
            max(map(relative_gap, gradients, expected)),
        )
    assert all(output < OUTPUTS and gradient < GRADIENTS for output, gradient in gaps.values()), (
        gaps
    )
    assert reached >= {"batch_norm", "max_pool", "resample", "resample_gradient"}


def test_inductor_compiles_a_network_with_the_kernel_in_it():
    model = build("narrow-classifier", "filtra-smooth")
    eager, inputs = copy.deepcopy(model), model.inputs(model.batch, model.size)

    def results(model, call):
        with smooth(model, pooled):
            (y,) = tensors(call(*inputs))
        return y, *torch.autograd.grad(y.square().sum(), list(model.parameters()))

    pooled = {}
    expected, *others = results(eager, eager)
    torch.compiler.reset()
    with mock.patch.object(runtime, "run", wraps=runtime.run) as library:
        output, *gradients = results(model, torch.compile(model, fullgraph=True))
    assert {call.args[0] for call in library.call_args_list} >= {"forward", "weight_gradient"}
    assert relative_gap(output, expected) < OUTPUTS
    assert all(gap < GRADIENTS for gap in map(relative_gap, gradients, others))
