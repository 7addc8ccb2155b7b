"""Every module without a read from the device, in one graph, and through torch.export."""

import copy
import re

import pytest
import torch
from module_cases import CASES, POINTS, VOLUMES, batch, build, exists, hosts_own_code, on_each_host
from networks import Launches, in_one_graph, with_a_free_batch
from support import E2CNN, ESCNN, Plain, run
from torch.testing import assert_close


@on_each_host(CASES, [ESCNN, E2CNN, VOLUMES, POINTS])
def test_nothing_is_read_from_the_device_or_examples_on_it(host, name):
    for arrangement in "mixed", "interleaved":
        module = copy.deepcopy(build(host, name, arrangement)).to("meta")
        x = batch(module, device="meta", requires_grad=True)
        with Launches() as seen:
            run(module, x).sum().backward()
            with torch.no_grad():
                run(module.eval(), x)
        assert seen.devices == {"meta"} and x.grad.shape == x.shape


def test_the_hosts_own_code_would_fail_that(host):
    module = build(host, "InnerBatchNorm", "uniform")
    with hosts_own_code(module), Launches() as seen:
        run(module, batch(module))
    assert len(seen.reads) == 4


class Each(torch.nn.ModuleList):
    def forward(self, inputs):
        return [run(module, x) for module, x in zip(self, inputs, strict=True)]


def every_module(host, arrangement):
    """Beyond the plane, only those whose code depends on the base space."""
    pattern = "" if host in (ESCNN, E2CNN) else "Inner|IID|Pointwise.*Pool|R2|FourierELU|alone$"
    names = [name for name in CASES if exists(host, name) and re.search(pattern, name)]
    return Each(build(host, name, arrangement) for name in names)


def seeded(function, inputs):
    torch.manual_seed(1)
    return function(inputs)


@pytest.mark.parametrize(
    "host,arrangement,training",
    [
        (ESCNN, "interleaved", True),
        (E2CNN, "mixed", False),
        (VOLUMES, "uniform", True),
        (POINTS, "mixed", True),
    ],
)
@pytest.mark.slow
def test_one_graph(host, arrangement, training):
    modules, twins = (seeded(lambda a: every_module(host, a), arrangement) for _ in range(2))
    inputs = [batch(module) for module in modules]
    with torch.set_grad_enabled(training):
        actual = seeded(in_one_graph(modules.train(training)), inputs)
        assert_close(actual, seeded(twins.train(training), inputs), rtol=1e-4, atol=1e-5)
    assert_close(modules.state_dict(), twins.state_dict())


@pytest.mark.slow
def test_torch_export_with_a_free_batch():
    with torch.no_grad():
        modules = every_module(ESCNN, "interleaved").eval()
    inputs = [batch(module) for module in modules]
    program = with_a_free_batch(modules, inputs)
    others = [torch.cat([x, 2 * x]) for x in inputs]
    assert_close(program.module()(others), modules(others), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("arrangement", ["uniform", "interleaved"])
def test_an_exported_inner_batch_norm_is_one_operator_on_the_input(host, arrangement):
    module = build(host, "InnerBatchNorm", arrangement)
    graph = with_a_free_batch(Plain(copy.deepcopy(module)).eval(), batch(module)).graph
    (user,) = graph.find_nodes(op="placeholder")[-1].users
    assert user.target is torch.ops.aten.batch_norm.default
    assert [node.op for node in user.users] == ["output"]
