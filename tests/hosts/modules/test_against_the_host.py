"""Each new forward pass against the one that it replaces."""

import copy

import pytest
import torch
from module_cases import ARRANGEMENTS, PATCHED, batch, build, hosts_own_code, on_each_host
from support import run
from torch.testing import assert_close

from filtra_escnn._hosts.modules import inner_batch_norm
from filtra_escnn._native import suitable

EVERY_MODULE = on_each_host(PATCHED)
LAYOUTS = {
    "contiguous": lambda x: x,
    "channels-last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "cropped": lambda x: x[:, :, 1:, 1:],
    "transposed": lambda x: x.transpose(2, 3),
}


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(suitable, "FEWEST_VALUES", 0)
    monkeypatch.setattr(inner_batch_norm, "SMALLEST_UNCOPIED", 100)


def history(module, x):
    """Outputs, strides, gradients and the state, over two steps of training and then inference."""
    torch.manual_seed(1)
    record = []
    for step, training in enumerate([True, True, False]):
        input = (x * (step + 1) if step else x.detach()).requires_grad_()
        y = run(module.train(training), input)
        leaves = [input, *(p for p in module.parameters() if p.requires_grad)]
        gradients = torch.autograd.grad(y, leaves, y.detach().cos(), materialize_grads=True)
        record.append([y, y.stride(), gradients, copy.deepcopy(module.state_dict())])
    with torch.no_grad():
        y = run(module, x)
    return record, y, y.stride()


@EVERY_MODULE
@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_values_gradients_state_and_memory_format(host, name, arrangement):
    module = build(host, name, arrangement)
    for layout in list(LAYOUTS)[: None if arrangement == "mixed" else 2]:
        x = LAYOUTS[layout](
            batch(module).relu()
        )  # Ties and zero norms have gradients of their own.
        actual = history(copy.deepcopy(module), x)
        with hosts_own_code(module):
            expected = history(copy.deepcopy(module), x)
        assert_close(actual, expected, rtol=1e-4, atol=2e-5, msg=lambda m, k=layout: f"{k}: {m}")


@EVERY_MODULE
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_the_dtype_is_kept(host, name, dtype):
    module = build(host, name, "interleaved")
    x = batch(module).to(dtype)
    torch.manual_seed(1)
    y = run(copy.deepcopy(module).to(dtype), x)
    torch.manual_seed(1)
    with hosts_own_code(module):
        expected = run(module, x.float())
    assert y.dtype == dtype
    tolerance = 1e-5 if dtype == torch.float64 else 3e-2
    assert (y - expected).norm() < (0.2 if "NormMax" in name else tolerance) * expected.norm()


@EVERY_MODULE
def test_autocast_and_an_in_place_change_of_the_output(host, name):
    for arrangement in "uniform", "interleaved":
        module = build(host, name, arrangement)
        x = batch(module, requires_grad=True)
        with torch.autocast("cpu"):
            y = run(module, x.bfloat16())
        assert y.dtype == torch.bfloat16
        y.relu_().sum().backward()
        assert x.grad.isfinite().all() and x.grad.any()


@EVERY_MODULE
def test_a_wrong_input_is_named(host, name):
    module = build(host, name, "mixed")
    wrong = host.scalars(host.space("C2"), module.in_type.size)
    message = None if name.startswith(("Multiple", "GatedNonLinearity2")) else "input (is|has)"
    for input in batch(module), host.nn.GeometricTensor(batch(module), wrong):
        with pytest.raises(AssertionError, match=message):
            module(input)
