"""What users do to the torch norms inside an `InnerBatchNorm`, and what it costs."""

import copy
from unittest import mock

import pytest
import torch
from module_cases import build, hosts_own_code
from networks import Launches
from support import ESCNN, Plain, images, run
from torch.testing import assert_close

from filtra_escnn import _torch
from filtra_escnn._jit import runtime

LARGE = 48  # Pixels on a side, at which regular fields reach the compiled kernels.


@pytest.fixture(params=["uniform", "interleaved"])
def module(request, host):
    return build(host, "InnerBatchNorm", request.param)


def as_the_host(module, function):
    stock = copy.deepcopy(module)
    actual = function(module)
    with hosts_own_code(stock):
        expected = function(stock)
    assert_close([actual, module.state_dict()], [expected, stock.state_dict()])


def replace_one(module):
    module.add_module("batch_norm_[8]", torch.nn.Identity())


def to_one(change):
    return lambda module: change(module.get_submodule("batch_norm_[8]"))


def setting(name, value):
    return to_one(lambda norm: setattr(norm, name, value))


# name → (the change, whether the regular fields still go to the library in training)
CHANGES = {
    "frozen": (to_one(torch.nn.Module.eval), False),
    "hooked": (to_one(lambda n: n.register_forward_hook(lambda norm, x, y: 2 * y)), False),
    "overridden": (setting("forward", torch.sin), False),
    "cumulative": (setting("momentum", None), False),
    "strided": (
        to_one(lambda n: setattr(n.weight, "data", torch.randn(len(n.bias), 2)[:, 0])),
        False,
    ),
    "synchronised": (torch.nn.SyncBatchNorm.convert_sync_batchnorm, False),
    "replaced": (replace_one, False),
    "not counting": (setting("num_batches_tracked", None), False),
    "no longer tracking": (setting("track_running_stats", False), True),
    "no bias": (setting("bias", None), True),
    "no weight": (setting("weight", None), True),
    "another eps": (setting("eps", 0.5), True),
}


@pytest.mark.parametrize("name", CHANGES)
def test_changes_to_the_norms_inside_take_effect(module, name):
    change, takes_the_kernel = CHANGES[name]
    change(module)
    x = images(module, LARGE)

    def training_and_inference(module):
        y = run(module, x)
        with torch.no_grad():
            return y, run(module.eval(), x.contiguous(memory_format=torch.channels_last))

    with mock.patch.object(runtime, "run", wraps=runtime.run) as kernel:
        as_the_host(module, training_and_inference)
    lengths = [call.args[2].shape[2:].numel() for call in kernel.call_args_list]
    assert (8 * LARGE**2 in lengths) == takes_the_kernel


def test_a_weight_of_another_length_is_refused(module):
    module.get_submodule("batch_norm_[8]").weight.data = torch.ones(7)
    with pytest.raises(RuntimeError, match="weight should contain . elements"):
        run(module, images(module, LARGE))


@pytest.mark.parametrize("size", [128, pytest.param(256, marks=pytest.mark.slow)])
def test_a_large_channels_last_input_is_normalised_accurately(size):
    module = ESCNN.nn.InnerBatchNorm(ESCNN.regular(ESCNN.space("C4"), 2))
    x = torch.randn(32, 8, size, size).relu_().contiguous(memory_format=torch.channels_last)
    with torch.no_grad():
        y, fields = run(module, x), x.double().unflatten(1, (2, 4))
    variance, mean = torch.var_mean(fields, (0, 2, 3, 4), correction=0, keepdim=True)
    assert (y - ((fields - mean) / (variance + 1e-5).sqrt()).flatten(1, 2)).abs().max() < 4e-6


def test_a_vectorised_jacobian_of_a_scalar_and_a_regular_field(host):
    space = host.space("C4")
    module = host.nn.InnerBatchNorm(
        host.nn.FieldType(space, [space.trivial_repr, space.regular_repr])
    )
    x = torch.randn(16, 5, 32, 32)
    function = lambda x: run(module, x).sin().sum((0, 2, 3))  # noqa: E731
    actual = torch.autograd.functional.jacobian(function, x, vectorize=True)
    with hosts_own_code(module):
        assert_close(actual, torch.autograd.functional.jacobian(function, x))


@pytest.mark.parametrize(
    "name", ["InnerBatchNorm-cumulative", "GNormBatchNorm-cumulative", "InducedNormBatchNorm"]
)
def test_a_cumulative_average_needs_no_float64(host, name):
    """Apple's MPS has none."""
    module = build(host, name, "mixed")
    with Launches() as seen:
        run(module, images(module))
    results = torch.utils._pytree.tree_leaves([result for *_, result in seen.calls])
    assert torch.float64 not in {t.dtype for t in results if torch.is_tensor(t)}


def test_a_cumulative_average_forgets_its_start(host):
    module = build(host, "InnerBatchNorm-cumulative", "uniform")
    x = 1e-5 * images(module)
    run(module, x)
    variance = x.unflatten(1, (3, 8)).var((0, 2, 3, 4))
    assert_close(next(module.children()).running_var, variance, rtol=1e-5, atol=0)


def test_an_output_never_shares_the_input_of_a_norm_that_was_replaced(module):
    replace_one(module)
    x = images(module, requires_grad=True).clone()
    before = x.detach().clone()
    run(module, x).relu_()
    assert torch.equal(x, before)


def test_gradients_for_each_sample(module):
    x = images(module, LARGE, 4, dtype=torch.float64).unflatten(0, (2, 2))
    torch.func.replace_all_batch_norm_modules_(module.double())
    loss = lambda x: run(module, x).sin().sum()  # noqa: E731
    expected = [torch.autograd.functional.jacobian(loss, sample) for sample in x]
    assert_close(torch.vmap(torch.func.grad(loss))(x), torch.stack(expected))


@pytest.fixture
def as_if_unwatched(monkeypatch):
    """A dispatch mode would otherwise change the route that it is to observe."""
    monkeypatch.setattr(_torch, "is_eager", lambda: True)


def test_it_launches_what_batch_norm_2d_does(host, as_if_unwatched):
    module = build(host, "InnerBatchNorm", "uniform")
    x = images(module, requires_grad=True)

    def operators(model):
        with Launches() as seen:
            torch.autograd.grad(model(x).relu_(), x, x.detach())
            with torch.no_grad():
                model.eval()(x)
        return seen.operators

    assert operators(Plain(module)) == operators(torch.nn.BatchNorm2d(x.shape[1]))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_in_inference_only_the_output_is_as_large_as_a_field(module, layout, as_if_unwatched):
    x = images(module, LARGE).contiguous(memory_format=layout)
    with torch.no_grad(), Launches() as seen:
        y = run(module.eval(), x)
    results = torch.utils._pytree.tree_leaves([result for *_, result in seen.calls])
    large = {t.untyped_storage().data_ptr() for t in results if t.numel() >= LARGE**2}
    assert large - {x.data_ptr()} == {y.data_ptr()}


def test_a_module_built_on_the_meta_device(module):
    empty = copy.deepcopy(module).to("meta").to_empty(device="cpu")
    empty.load_state_dict(module.state_dict())
    x = images(module)
    assert torch.equal(run(empty, x), run(module, x))
