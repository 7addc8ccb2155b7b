"""Whole networks on a device: their values, no synchronisation, and a step as one CUDA graph."""

import copy
from unittest import mock

import pytest
import torch
from networks import NETWORKS, on_its_hosts, small_network, tensors, training_step
from support import E2CNN, ESCNN, relative_gap
from torch.utils._pytree import tree_structure


def network(name, host, device):
    """With no dropout, and in float64: near a tie, rounding would change which value is pooled."""
    model = small_network(name, host)[0].to(device, torch.float64)
    for module in model.modules():
        if isinstance(module, host.nn.PointwiseDropout):
            module.p = 0.0
    return model


def inputs_for(model, device):
    return model.inputs(2, model.small_size, dtype=torch.float64, device=device)


def optimiser_for(model):
    return torch.optim.SGD(model.parameters(), lr=1e-3)


def state(model):
    return torch.cat(
        [t.flatten().cpu() for t in model.state_dict().values() if t.is_floating_point()]
    )


@pytest.mark.parametrize("name", NETWORKS)
def test_a_training_step_matches_the_cpu(device, name):
    here = network(name, ESCNN, "cpu")
    there, start, inputs = copy.deepcopy(here).to(device), state(here), inputs_for(here, "cpu")
    training_step(here, optimiser_for(here), inputs)
    training_step(there, optimiser_for(there), [x.to(device) for x in inputs])
    assert relative_gap(state(there) - start, state(here) - start) < 1e-8


@on_its_hosts()
def test_no_synchronisation(cuda, host, name):
    model, inputs = small_network(name, host, device=cuda)
    optimiser = optimiser_for(model)
    training_step(model, optimiser, inputs)
    torch.cuda.set_sync_debug_mode("error")
    try:
        training_step(model, optimiser, inputs)
        with torch.no_grad():
            outputs = tensors(model.eval()(*inputs))
        with pytest.raises(RuntimeError, match="synchroniz"):
            outputs[0].sum().item()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@on_its_hosts()
def test_a_whole_training_step_is_one_cuda_graph(cuda, host, name):
    eager = network(name, host, cuda)
    captured, start = copy.deepcopy(eager), state(eager)
    batches = [inputs_for(eager, cuda) for _ in range(3)]
    for inputs in batches:
        training_step(eager, optimiser_for(eager), inputs)

    slots, optimiser = batches[0], optimiser_for(captured)
    with torch.cuda.stream(warm_up := torch.cuda.Stream()):
        warm_up.wait_stream(torch.cuda.default_stream())
        training_step(captured, optimiser, slots)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        training_step(captured, optimiser, slots)
    for inputs in batches[1:]:
        for slot, x in zip(tensors(slots), tensors(inputs), strict=True):
            slot.copy_(x)
        graph.replay()
    assert relative_gap(state(captured) - start, state(eager) - start) < 1e-8


# Two inputs and a dict; geometric tensors at both ends; and batch norms under e2cnn.
ONE_LINE_CASES = pytest.mark.parametrize(
    "host,name",
    [(ESCNN, "actor-critic"), (ESCNN, "flow-autoencoder"), (E2CNN, "backbone")],
    ids=lambda value: getattr(value, "name", value),
)


def assert_trains_as_eager(model, eager, device):
    """The parameters alone are compared: a warm-up moves the running statistics."""

    def parameters(model):
        return torch.nn.utils.parameters_to_vector(model.parameters()).detach()

    start = parameters(eager)
    for inputs in [inputs_for(eager, device) for _ in range(4)]:
        for each in model, eager:
            training_step(each, optimiser_for(each), inputs)
    assert relative_gap(parameters(model) - start, parameters(eager) - start) < 1e-8


@ONE_LINE_CASES
def test_make_graphed_callables(device, graphs, host, name):
    eager = network(name, host, device)
    model = torch.cuda.make_graphed_callables(copy.deepcopy(eager), inputs_for(eager, device))
    assert_trains_as_eager(model, eager, device)
    inputs = inputs_for(eager, device)
    assert tree_structure(model(*inputs)) == tree_structure(eager(*inputs))


@ONE_LINE_CASES
def test_reduce_overhead_replays_cuda_graphs(cuda, host, name):
    eager = network(name, host, cuda)
    torch.compiler.reset()
    model = torch.compile(copy.deepcopy(eager), fullgraph=True, mode="reduce-overhead")
    graph = torch.cuda.CUDAGraph
    with mock.patch.object(graph, "replay", autospec=True, side_effect=graph.replay) as replay:
        assert_trains_as_eager(model, eager, cuda)
    assert replay.call_count >= 2
