"""How far a layer's Fourier convolution is from the dense one, for benchmarks/gpu_work.py."""

import torch
from torch import Tensor

from ..._conv.fastest import TOLERANCES, largest_gap
from ..._hosts.geometric import geometric
from ..._hosts.protocols import HostLayer


@torch.enable_grad()
def agreement(fourier: HostLayer, dense: HostLayer, x: Tensor) -> dict[str, float]:
    """Of the output and every gradient, each relative to its largest entry."""
    x, results = x.detach().requires_grad_(), list[tuple[Tensor, ...]]()
    for layer in dense, fourier:
        y = layer(geometric(x, layer.in_type)).tensor
        upstream = results[0][0] if results else y.detach()
        results.append((y.detach(), *torch.autograd.grad(y, [x, *layer.parameters()], upstream)))
    gap = largest_gap(results[1], results[0])
    return {"gap": gap, "agrees": gap <= TOLERANCES[y.dtype]}
