"""Where a model's time goes, by kind of module."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack

import torch

from ..._hosts import HOST_NAMES
from ..._hosts.host import is_hosts, is_layer
from ..._tools.watching import Nested, tensors_in, watching
from .. import steps

BETWEEN, OPTIMISER = "code between modules", "loss and optimiser"
CONTAINERS = "Sequential", "SequentialModule"

Seconds = dict[str, float]  # By kind.


def seconds_by_kind(
    model: torch.nn.Module,
    call: Callable[[], Nested],
    optimiser: torch.optim.Optimizer | None,
    device: torch.device,
    rounds: int,
) -> Seconds:
    """Of a training step or, with no optimiser, of the call alone."""
    watches = [_Stopwatch(device) for _ in range(rounds)]
    for watch in watches:
        watch.time(model, call, optimiser)
    kinds = dict.fromkeys(kind for watch in watches for kind in watch.seconds)
    return {kind: statistics.median(watch.seconds[kind] for watch in watches) for kind in kinds}


class _Stopwatch:
    """Charges each moment to the module that is running, or whose gradient is."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.seconds: Seconds = defaultdict(float)
        self._open = [BETWEEN]
        self._kind, self._since = BETWEEN, time.perf_counter()
        self._claimed: set[torch.autograd.graph.Node] = set()
        self._hooks = ExitStack()

    def time(
        self,
        model: torch.nn.Module,
        call: Callable[[], Nested],
        optimiser: torch.optim.Optimizer | None,
    ) -> None:
        def forward() -> Nested:
            self.claim(output := call())
            self.switch(OPTIMISER)
            return output

        with self._hooks, watching(model, self._enter, self._leave):
            self._since = time.perf_counter()
            if optimiser is None:
                call()
            else:
                with optimiser.register_step_pre_hook(lambda *_: self.switch(OPTIMISER)):
                    steps.training_step(forward, optimiser)
            self.switch(BETWEEN)

    def switch(self, kind: str) -> None:
        torch.get_device_module(self.device).synchronize(self.device)
        self.seconds[self._kind] += time.perf_counter() - self._since
        self._kind, self._since = kind, time.perf_counter()

    def claim(self, values: Nested) -> None:
        """Give the open module the steps of the backward pass that no other has."""
        kind = self._open[-1]
        self.switch(kind)
        nodes = [x.grad_fn for x in tensors_in(values)]
        while nodes:
            if (node := nodes.pop()) is not None and node not in self._claimed:
                self._claimed.add(node)
                self._hooks.callback(node.register_prehook(lambda _: self.switch(kind)).remove)
                nodes += [earlier for earlier, _ in node.next_functions]
        self._since = time.perf_counter()

    def _enter(self, module: torch.nn.Module, arguments: Nested) -> None:
        self.claim(arguments)
        self._open.append(_kind_of(module, self._open[-1]))
        self._kind = self._open[-1]

    def _leave(self, module: torch.nn.Module, output: Nested) -> None:
        self.claim(output)
        self._open.pop()
        self._kind = self._open[-1]


def _kind_of(module: torch.nn.Module, outer: str) -> str:
    name = type(module).__name__
    if outer != BETWEEN and not is_hosts(module, "EquivariantModule"):
        return outer  # A part of a layer, such as its basis.
    is_library = type(module).__module__.partition(".")[0] in ("torch", "filtra_escnn", *HOST_NAMES)
    is_leaf = is_layer(module) or not list(module.children())
    return name if is_leaf or (is_library and name not in CONTAINERS) else BETWEEN
