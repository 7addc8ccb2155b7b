"""A GPU's launches and CUDA graphs, acted out on the CPU. It never imports filtra_escnn.

As on a card, a replay runs no Python of the model's, and uses the memory that the capture used.
"""

import contextlib
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

FREE = "view", "empty", "detach", "alias"
# Each fills its result with zeros, and then copies into it.
TWO_KERNELS = "slice_backward", "select_backward"


class Launches(TorchDispatchMode):
    """The operators that would launch a kernel, the reads, and the devices that are touched."""

    def __init__(self, keep_calls=True):
        """Autograd copies a gradient that a kept call still holds, which adds launches."""
        super().__init__()
        self.keep_calls = keep_calls
        self.calls, self.operators, self.devices, self.reads = [], [], set(), []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        result = operator(*arguments, **keywords or {})
        if operator.namespace not in ("aten", "filtra_escnn"):
            return result
        if self.keep_calls:
            self.calls.append((operator, (arguments, keywords or {}), result))
        tensors = [t for t in tree_leaves((arguments, result)) if isinstance(t, torch.Tensor)]
        self.devices.update(tensor.device.type for tensor in tensors)
        if torch.Tag.data_dependent_output in operator.tags:
            self.reads.append(arguments[0])
        elif not operator.is_view and not any(word in str(operator) for word in FREE):
            self.operators += [str(operator)] * (1 + any(w in str(operator) for w in TWO_KERNELS))
        return result


class Graph:
    @contextlib.contextmanager
    def capturing(self, **options):
        with Launches() as seen:
            yield
        if seen.reads:
            raise RuntimeError("a graph cannot hold a value that is read back")
        self.calls = [call for call in seen.calls if not call[0].is_view]

    @torch.no_grad()
    def replay(self):
        for operator, (arguments, keywords), result in self.calls:
            fresh = operator(*arguments, **keywords)
            for kept, value in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                if isinstance(kept, torch.Tensor) and kept.data_ptr() != value.data_ptr():
                    kept.copy_(value)


def graphs_on_the_cpu():
    """A context in which `torch.cuda` has all that `make_graphed_callables` asks of it."""
    idle = "Stream", "stream", "synchronize", "set_sync_debug_mode"
    stand_ins = {name: mock.MagicMock() for name in idle}
    graphs = {"CUDAGraph": Graph, "graph": Graph.capturing}
    stack = contextlib.ExitStack()
    stack.enter_context(mock.patch.multiple(torch.cuda, **stand_ins, **graphs))
    stack.enter_context(mock.patch.object(torch.cuda.graphs, "graph_pool_handle"))
    return stack
