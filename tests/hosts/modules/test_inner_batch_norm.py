"""What users do to the torch norms inside an `InnerBatchNorm`, and what it costs."""

import copy

import pytest
import torch
from module_cases import build, hosts_own_code
from networks import Launches
from support import Plain, images, run
from torch.testing import assert_close

LARGE = 40  # Pixels on a side, for the path that copies no field.


@pytest.fixture(params=["uniform", "interleaved"])
def module(request, host):
    return build(host, "InnerBatchNorm", request.param)


def as_the_host(module, function):
    stock = copy.deepcopy(module)
    actual = function(module)
    with hosts_own_code(stock):
        expected = function(stock)
    assert_close(
        [actual, module.state_dict()], [expected, stock.state_dict()], rtol=1e-7, atol=1e-7
    )


@pytest.mark.parametrize("size", [4, LARGE])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_first_and_second_derivatives(module, size, layout):
    x = images(module, size, dtype=torch.float64).contiguous(memory_format=layout) + 3

    def derivatives(module):
        leaves = [x.requires_grad_(), *module.parameters()]
        plain = torch.autograd.grad(run(module, x).sin().sum(), leaves)
        first = torch.autograd.grad(run(module, x).sin().sum(), leaves, create_graph=True)
        return plain, first, torch.autograd.grad(sum(g.square().mean() for g in first), leaves)

    as_the_host(module.double(), derivatives)


def freeze_one(module):
    next(module.children()).eval()


def hook_one(module):
    next(module.children()).register_forward_hook(lambda norm, input, output: 2 * output)


def hook_one_in_inference(module):
    hook_one(module.eval())


def stop_tracking(module):
    next(module.children()).track_running_stats = False


def drop_a_bias(module):
    next(module.children()).bias = None


def synchronise(module):
    torch.nn.SyncBatchNorm.convert_sync_batchnorm(module)


def replace_one(module):
    module.add_module("batch_norm_[8]", torch.nn.Identity())


@pytest.mark.parametrize(
    "change",
    [
        freeze_one,
        hook_one,
        hook_one_in_inference,
        stop_tracking,
        drop_a_bias,
        synchronise,
        replace_one,
    ],
)
def test_changes_to_the_norms_inside_take_effect(module, change):
    change(module.double())
    x = images(module, LARGE, dtype=torch.float64)
    as_the_host(module, lambda module: run(module, x))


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


def test_it_launches_what_batch_norm_2d_does(host):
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
@pytest.mark.parametrize("training", [True, False])
def test_only_the_output_is_as_large_as_a_field(module, layout, training):
    x = images(module, LARGE).contiguous(memory_format=layout)
    with Launches() as seen:
        y = run(module.train(training), x)
    results = torch.utils._pytree.tree_leaves([result for *_, result in seen.calls])
    large = {t.untyped_storage().data_ptr() for t in results if t.numel() >= LARGE**2}
    assert large - {x.data_ptr()} == {y.data_ptr()}


def test_a_module_built_on_the_meta_device(module):
    empty = copy.deepcopy(module).to("meta").to_empty(device="cpu")
    empty.load_state_dict(module.state_dict())
    x = images(module)
    assert torch.equal(run(empty, x), run(module, x))
