"""The networks of benchmarks/published.py at their smallest, and ways to watch a model run."""

import sys

import pytest
import torch
from support import HOSTS, ROOT
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_leaves, tree_map

import filtra_escnn

sys.path.append(str(ROOT / "benchmarks"))
from published import NETWORKS, tensors, training_step  # noqa: E402
from rehearsal import Launches, graphs_on_the_cpu  # noqa: E402

__all__ = ["NETWORKS", "Launches", "graphs_on_the_cpu", "small_network", "tensors", "training_step"]
PAIRS = [(HOSTS[host], name) for name, network in NETWORKS.items() for host in network.hosts]


def on_its_hosts(marks=lambda name: ()):
    """Parametrises a test by `host` and `name`."""
    cases = [pytest.param(h, name, id=f"{h.name}-{name}", marks=marks(name)) for h, name in PAIRS]
    return pytest.mark.parametrize("host,name", cases)


def small_network(name, host, device="cpu"):
    """A network and a batch of two for it: call `model(*inputs)`."""
    is_continuous = NETWORKS[name].group.startswith("SO")
    with filtra_escnn.use_basis("filtra-smooth" if is_continuous else "filtra-full"):
        model = NETWORKS[name](host.name, fields=1, levels=2).to(device)
    return model, model.inputs(2, model.small_size, device=device)


def replay_on_fake_cuda(seen):
    """Autograd needs a real driver, so a step is recorded on meta. Returns each tensor's twin."""
    twins = {}

    def on_cuda(value):
        if isinstance(value, torch.device):
            return torch.device("cuda") if value.type == "meta" else value
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in twins:
            options = {"dtype": value.dtype, "device": on_cuda(value.device)}
            twins[id(value)] = torch.empty_strided(value.shape, value.stride(), **options)
        return twins[id(value)]

    with FakeTensorMode():
        for operator, call, result in seen.calls:
            arguments, keywords = tree_map(on_cuda, call)
            if operator is torch.ops.aten.native_batch_norm.default:
                # Its fake calls `Tensor.copy_`, which needs a build of torch with CUDA.
                replayed = torch.ops.aten._native_batch_norm_legit_functional(*arguments)[:3]
            else:
                replayed = tree_leaves(operator(*arguments, **keywords))
            for recorded, twin in zip(tree_leaves(result), replayed, strict=True):
                # The views that follow were chosen for the strides that meta gave.
                if recorded is not None and twin.stride() == recorded.stride():
                    twins[id(recorded)] = twin
    return lambda tensor: twins[id(tensor)]


def in_one_graph(function):
    """Compiled so that a graph break raises."""
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="eager")


def with_a_free_batch(module, *inputs):
    shapes = torch.export.ShapesCollection()
    for x in tensors(inputs):
        shapes[x] = {0: torch.export.Dim.DYNAMIC}
    return torch.export.export(module, inputs, dynamic_shapes=shapes, strict=False)
