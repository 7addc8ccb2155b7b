"""A module of a fast export whose work can be part of a longer native call."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor

from .._jit.program import Span, Step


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


class Stage(torch.nn.Module):
    def plan(self, *shapes: torch.Size) -> Planned | None:
        """None if only `forward` can take such inputs, or refuse them in torch's words."""
        raise NotImplementedError

    def __prepare_scriptable__(self) -> NoReturn:
        raise TypeError(
            "TorchScript cannot hold a fast export; script the default one, export(model, x)"
        )
