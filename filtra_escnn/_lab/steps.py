"""The pieces of work that are timed."""

from collections.abc import Callable, Iterable

import torch

from .._hosts.geometric import tensor_of
from .._hosts.host import host_of
from .._hosts.protocols import HostLayer
from .._tools.watching import Nested, leaves


def expand(layers: Iterable[HostLayer]) -> None:
    """Each layer's filter, forward and backward."""
    for layer in layers:
        kernel = layer.expand_parameters()[0]
        if kernel.requires_grad:
            torch.autograd.grad(kernel, layer.weights, kernel.detach())


def layer_step(
    layer: torch.nn.Module,
    x: torch.Tensor,
    backward: bool,
    autocast: torch.dtype | None = None,
    is_first: bool = False,
) -> Callable[[], None]:
    """A call of one layer, equivariant or plain. A network's first needs no input gradient."""
    x, host = x.detach().requires_grad_(backward and not is_first), host_of(layer)
    sources = [source for source in (x, *layer.parameters()) if source.requires_grad]

    @torch.set_grad_enabled(backward)
    def call() -> None:
        with torch.autocast(x.device.type, autocast, enabled=autocast is not None):
            y = layer(host.nn.GeometricTensor(x, layer.in_type)).tensor if host else layer(x)
        if backward:
            torch.autograd.grad(y, sources, y.detach())

    return call


def training_step(forward: Callable[[], Nested], optimiser: torch.optim.Optimizer) -> None:
    _loss(forward()).backward()
    optimiser.step()
    optimiser.zero_grad()


def _loss(output: Nested) -> torch.Tensor:
    tensors = map(tensor_of, leaves(output).values())
    terms = [t.square().mean() for t in tensors if t is not None and t.requires_grad]
    if not terms:
        raise ValueError("the model returns no tensor with a gradient, so it cannot be trained")
    return torch.stack(terms).sum()
