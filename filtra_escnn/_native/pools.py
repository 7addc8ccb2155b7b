"""The compiled pools as a module, for a fast export."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.fx.node import Argument

from .max_pool import PoolWindow, max_pool
from .resample import avg_pool, linear

POOLS: dict[str, Callable[..., Tensor]] = {
    "max": lambda x, *window: max_pool(x, PoolWindow(*window)),
    "average": avg_pool,
    "bilinear": linear,
}


class CompiledPool(torch.nn.Module):
    """Saved files hold its kind and its arguments."""

    def __init__(self, kind: str, *arguments: Argument) -> None:
        super().__init__()
        self.kind, self.arguments = kind, arguments

    def forward(self, x: Tensor) -> Tensor:
        return POOLS[self.kind](x, *self.arguments)

    def extra_repr(self) -> str:
        return ", ".join(map(repr, (self.kind, *self.arguments)))
