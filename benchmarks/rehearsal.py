"""CUDA graphs acted out on the CPU, so that code which captures them can run without a card.

As on a card, a replay runs no Python of the model's, and uses the memory that the capture used.
"""

import contextlib
from unittest import mock

import torch
from launches import Launches
from torch.utils._pytree import tree_leaves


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
