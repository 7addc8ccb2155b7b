"""A module of a fast export whose work can be part of a longer native call."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor

from .._jit.program import Span, Step
from .._torch import own_parameters
from .suitable import holds_floats


class Places(NamedTuple):
    inputs: Sequence[Span]
    output: Span
    constants: Sequence[Span]
    spare: Span  # The scratch after it is free during the stage's own steps.


class Planned(NamedTuple):
    """A stage, for contiguous float32 inputs of some shapes."""

    shape: torch.Size  # Of its output.
    steps: Callable[[Places], list[Step]]
    # Its own tensors, as they are at each call. None if the steps cannot read them now.
    constants: Callable[[], Sequence[Tensor] | None] = tuple
    starts: Sequence[int] = ()  # Where each input lies in the output, if it is there whole.
    is_halving: bool = False  # Whether it is a max-pool of 2×2 pixels that do not overlap.
    halved: "Planned | None" = None  # The same with such a pool, if it can do both in one pass.


class Stage(torch.nn.Module):
    def plan(self, *shapes: torch.Size) -> Planned | None:
        """None if only `forward` can take such inputs, or refuse them in torch's words."""
        raise NotImplementedError

    def constants(self, *shapes: Sequence[int]) -> list[Tensor] | None:
        """Its parameters, if they have these shapes and a kernel may read them."""
        found: list[Tensor] = [p for p in own_parameters(self).values() if p is not None]
        fit = (holds_floats(p) and p.is_contiguous() and not p.requires_grad for p in found)
        return found if all(fit) and tuple(p.shape for p in found) == shapes else None

    def __prepare_scriptable__(self) -> NoReturn:
        raise TypeError(
            "TorchScript cannot hold a fast export; script the default one, export(model, x)"
        )
