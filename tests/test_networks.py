"""Whole networks on both hosts: nothing is read from the device, and each is one graph."""

import copy
import json

import pytest
import torch
from networks import (
    NETWORKS,
    Launches,
    in_one_graph,
    on_its_hosts,
    replay_on_fake_cuda,
    small_network,
    tensors,
    training_step,
    with_a_free_batch,
)
from support import HOSTS, ROOT, Plain, images, python
from torch.testing import assert_close
from torch.utils._pytree import tree_structure


@on_its_hosts()
@pytest.mark.slow
def test_a_step_reads_nothing_and_runs_on_fake_cuda_tensors(host, name):
    """A meta tensor has no values, so a read would raise. A copy to it would touch the CPU."""
    model, inputs = small_network(name, host, device="meta")
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    with Launches() as seen:
        training_step(model, optimiser, inputs)
        with torch.no_grad():
            model.eval()(*inputs)
    assert seen.devices == {"meta"}
    twin = replay_on_fake_cuda(seen)
    assert all(twin(p).is_cuda and twin(p)._version == 1 for p in model.parameters())


def outputs_and_gradients(model, call, inputs):
    torch.manual_seed(1)
    outputs = tensors(call(*inputs))
    loss = sum(y.square().mean() for y in outputs)
    return outputs, torch.autograd.grad(loss, list(model.parameters())), model.state_dict()


@on_its_hosts()
@pytest.mark.slow
def test_a_training_step_is_one_graph(host, name):
    model, inputs = small_network(name, host)
    eager = copy.deepcopy(model)
    actual = outputs_and_gradients(model, in_one_graph(model), inputs)
    assert_close(actual, outputs_and_gradients(eager, eager, inputs), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.slow
def test_torch_export_takes_the_model_as_it_is(name):
    model, inputs = small_network(name, HOSTS[NETWORKS[name].usual_host])
    exported = with_a_free_batch(model.eval(), *inputs).module()
    others = model.inputs(3, model.small_size)
    actual, expected = exported(*others), model(*others)
    assert tree_structure(actual) == tree_structure(expected)
    assert_close(tensors(actual), tensors(expected), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("basis", ["filtra", "harmonic"])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.slow
def test_layers_that_name_their_basis_need_no_further_call(host, basis, training):
    nn, mixed = host.nn, host.mixed("C4")
    fields = host.regular(mixed.gspace, 2)
    layers = nn.R2Conv(mixed, fields, 3, basis=basis), nn.InnerBatchNorm(fields)
    model = Plain(nn.SequentialModule(*layers, nn.GroupPooling(fields))).train(training)
    x = images(layers[0])
    with torch.set_grad_enabled(training):
        with Launches() as seen:
            expected = model(x)
        assert not seen.reads
        assert_close(in_one_graph(model)(x), expected)


@pytest.mark.slow
def test_torch_export_takes_stock_convolutions_that_share_a_basis(host):
    fields = host.mixed("C4")
    layers = [host.nn.R2Conv(fields, fields, 3) for _ in range(2)]
    model, x = Plain(host.nn.SequentialModule(*layers)), images(layers[0])
    assert_close(with_a_free_batch(model, x).module()(x), model(x))


@pytest.mark.slow
def test_reduce_overhead_would_copy_only_the_inputs_before_a_replay():
    """Whatever the compiler does not take for a fixed part of the module is copied at each step."""
    model, inputs = small_network("actor-critic", HOSTS["escnn"], device="meta")
    moving = []

    def backend(graph, examples):
        marks = [node.meta["tensor_dict"] for node in graph.graph.find_nodes(op="placeholder")]
        moving.append(sum(not mark.get("_dynamo_static_input_type") for mark in marks))
        return graph

    torch.compiler.reset()
    torch.compile(model, fullgraph=True, backend=backend)(*inputs)
    assert moving == [len(inputs)]


@pytest.mark.slow
def test_no_network_launches_more_than_stock_but_to_keep_its_filters_fresh():
    names = [*NETWORKS, "voxel-encoder", "mlp"]  # Stock is too slow to build the octahedral one.

    def counts(*contenders):
        script = (
            f"import json, sys; sys.path.append({str(ROOT / 'tests')!r})\n"
            "import launch_counts as n\n"
            f"print(json.dumps([[n.count(k, c) for k in {names}] for c in {contenders}]))"
        )
        found = json.loads(python("-c", script, cwd=ROOT / "benchmarks"))
        return [dict(zip(names, each, strict=True)) for each in found]

    (stock,) = counts("stock")
    assert stock["narrow-classifier"][3] == 4 * 4  # Three batch norms and the group pooling read.
    for ours in counts("harmonic, auto", "filtra-smooth"):
        for name, (training, inference, expansions, _) in ours.items():
            assert training <= stock[name][0] and inference - expansions <= stock[name][1], name


@pytest.mark.slow
def test_the_gpu_benchmarks_check_sees_a_layer_that_differs():
    script = (
        "import copy, json, torch, gpu_work as work\n"
        "dense, x = work.convolution('C4', 8, 'filtra', 'cpu'), torch.randn(2, 8, 9, 9)\n"
        "other = copy.deepcopy(dense)\n"
        "same = work.agreement(other, dense, x)\n"
        "other.weights.register_hook(lambda gradient: 1.05 * gradient)\n"
        "print(json.dumps([same, work.agreement(other, dense, x)]))"
    )
    assert json.loads(python("-c", script, cwd=ROOT / "benchmarks")) == [
        {"gap": 0, "agrees": True},
        {"gap": pytest.approx(0.05, rel=1e-3), "agrees": False},
    ]
