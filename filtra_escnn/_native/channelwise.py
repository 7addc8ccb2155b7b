"""The stages of a fast export that treat each pixel alone."""

import itertools
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Parameter

from .._jit.program import Span, Step
from .channelwise_kernel import channelwise_step
from .stage import Places, Planned, Stage


class Channelwise(Stage):
    """Perhaps a scale and a shift for each channel, and then perhaps "relu" or "elu"."""

    def __init__(self, affine: tuple[Tensor, Tensor] | None, activation: str | None) -> None:
        super().__init__()
        self.activation = activation
        for name, values in zip(("scale", "shift"), affine or (), strict=False):
            self.register_parameter(name, Parameter(values, requires_grad=False))

    def forward(self, x: Tensor) -> Tensor:
        if hasattr(self, "scale"):
            scale, shift = (p.view(-1, *[1] * (x.dim() - 2)) for p in self.parameters())
            x = torch.addcmul(shift, x, scale).to(x.dtype)
        return x if self.activation is None else getattr(F, self.activation)(x)

    def plan(self, *shapes: torch.Size) -> Planned:
        (shape,) = shapes

        def steps(at: Places) -> list[Step]:
            scale, shift = at.constants or (None, None)
            step = channelwise_step(
                shape, at.inputs[0], at.output, scale=scale, shift=shift, activation=self.activation
            )
            return [step]

        return Planned(
            shape, steps, partial(self.constants, *[shape[1:2] for _ in self.parameters()])
        )

    def extra_repr(self) -> str:
        return f"affine={hasattr(self, 'scale')}, activation={self.activation!r}"


class GroupMaximum(Stage):
    """The largest channel of each field."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (x.shape[1] // self.size, self.size)).amax(2)

    def plan(self, *shapes: torch.Size) -> Planned | None:
        batch, channels, *sides = shapes[0]
        shape = torch.Size([batch, channels // self.size, *sides])
        if channels % self.size:
            return None
        return Planned(
            shape, lambda at: [channelwise_step(shape, at.inputs[0], at.output, pooled=self.size)]
        )


class Selection(Stage):
    """Some channels, in any order."""

    def __init__(self, channels: tuple[int, ...]) -> None:
        super().__init__()
        self.channels = channels

    def forward(self, x: Tensor) -> Tensor:
        return x.index_select(1, torch.tensor(self.channels, device=x.device))

    def plan(self, *shapes: torch.Size) -> Planned | None:
        batch, channels, *sides = shapes[0]
        shape = torch.Size([batch, len(self.channels), *sides])
        if not all(0 <= channel < channels for channel in self.channels):
            return None
        return Planned(
            shape,
            lambda at: [channelwise_step(shape, at.inputs[0], at.output, sources=self.channels)],
        )


class Concatenation(Stage):
    """Of channels. The parts of a single image can be made in their places, and not be copied."""

    def forward(self, *parts: Tensor) -> Tensor:
        return torch.cat(parts, 1)

    def plan(self, *shapes: torch.Size) -> Planned | None:
        batch, _, *sides = shapes[0]
        if any([shape[0], *shape[2:]] != [batch, *sides] for shape in shapes):
            return None
        *starts, image = itertools.accumulate((shape[1:].numel() for shape in shapes), initial=0)

        def steps(at: Places) -> list[Step]:
            tensor, length, first = at.output
            return [
                channelwise_step(
                    shape, x, Span(tensor, length - start, first + start), image_step=image
                )
                for shape, x, start in zip(shapes, at.inputs, starts, strict=True)
                if (x.tensor, x.start) != (tensor, first + start)
            ]

        whole = torch.Size([batch, sum(shape[1] for shape in shapes), *sides])
        return Planned(whole, steps, starts=starts if batch == 1 else ())
