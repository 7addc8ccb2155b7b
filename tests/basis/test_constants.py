"""A layer's tables, when its weights are not where the layer is, as in DataParallel's replicas."""

from unittest import mock

import pytest
import torch
from support import ESCNN, FILTRA_BASES, Plain, images
from torch._subclasses import FakeTensorMode
from torch.utils.checkpoint import checkpoint

from filtra_escnn._basis.constants import Constants
from filtra_escnn._conv import isotropy


def called_in(model, x, *place):
    parameters = {name: p.to(*place) for name, p in model.named_parameters()}
    return torch.func.functional_call(model, parameters, x.to(*place))


def tables_made(call):
    with mock.patch.object(Constants, "_make", autospec=True, side_effect=Constants._make) as make:
        call()
    return make.call_count


@pytest.mark.parametrize("basis", FILTRA_BASES)
def test_each_place_gets_its_tables_once_and_a_move_frees_them(basis):
    model = Plain(ESCNN.layer("C8", basis))
    x = images(model.layer)

    def replicas():
        for place in "meta", "cpu", torch.float64:
            called_in(model, x, place)

    assert tables_made(replicas) > 0 and tables_made(replicas) == 0
    assert torch.equal(called_in(model, x, torch.float64), model.double()(x.double()))
    assert tables_made(lambda: called_in(model, x, "meta", torch.float32)) > 0


def compiled(call, x):
    torch.compiler.reset()
    torch.compile(call, fullgraph=True, backend="eager")(x)


def faked(call, x):
    with FakeTensorMode(allow_non_fake_inputs=True):
        call(x)


WATCHERS = {
    "grad": lambda call, x: torch.func.grad(lambda x: call(x).sum())(x),
    "vmap": lambda call, x: torch.vmap(call)(x[None]),
    "compile": compiled,
    "fake tensors": faked,
}


@pytest.mark.parametrize("watcher", WATCHERS)
def test_nothing_is_kept_under_a_tracer_or_a_transform(watcher):
    constants = Constants(scale=torch.arange(3.0).double().numpy())
    constants.move(torch.device("cpu"), torch.float32)
    x = torch.ones(3, dtype=torch.float64)
    WATCHERS[watcher](lambda x: x * constants.like(x)["scale"], x)
    assert tables_made(lambda: constants.like(x)) == 1
    assert constants.like(x)["scale"].tolist() == [0, 1, 2]


def test_tables_that_inference_mode_made_serve_for_training():
    model = Plain(ESCNN.layer("C8"))
    x = images(model.layer)
    with torch.inference_mode():
        called_in(model, x, torch.float64)
    (gradient,) = torch.autograd.grad(called_in(model, x, torch.float64).sum(), model.layer.weights)
    (expected,) = torch.autograd.grad(model(x).sum(), model.layer.weights)
    torch.testing.assert_close(gradient, expected, rtol=1e-4, atol=1e-4)


def test_weights_moved_through_data_get_their_tables_once_under_a_checkpoint():
    model = Plain(ESCNN.layer("C8", isotropic=True))
    for parameter in model.parameters():
        parameter.data = parameter.data.double()
    x = images(model.layer, dtype=torch.float64)

    def step():
        model.zero_grad()
        checkpoint(model, x, use_reentrant=False).square().sum().backward()

    assert tables_made(step) > 0
    with mock.patch.object(isotropy, "disk", side_effect=AssertionError):
        assert tables_made(step) == 0
    (expected,) = torch.autograd.grad(model(x).square().sum(), model.layer.weights)
    torch.testing.assert_close(model.layer.weights.grad, expected)
