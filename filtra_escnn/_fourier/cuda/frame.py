"""Where the pixels of a padded batch lie in the packed images."""

import math
from typing import NamedTuple

from ..plan import Sides
from .tiles import blocks

# A product reads to the end of its last step, and one step ahead. Packing fills whole programs.
SLACK = 64
MAX_PIXELS = 2**28  # Eight planes of them are counted in 32 bits.


class Axis(NamedTuple):
    """Place p of phase f holds pixel (p · stride + f − margin) / spacing, or else a zero.

    So the windows of neighbouring outputs are neighbours, whatever the stride.
    """

    size: int
    windows: int
    taps: int
    margin: int
    stride: int = 1
    spacing: int = 1

    @property
    def phases(self) -> int:
        return min(self.stride, self.taps)

    @property
    def reach(self) -> int:
        return (self.taps - 1) // self.stride

    @property
    def places(self) -> int:
        """The last windows run on into the next line or image, where that starts with zeros."""
        covered = self.windows + self.reach
        filled = blocks((self.size - 1) * self.spacing + 1 + self.margin, self.stride)
        return min(covered, max(self.windows, filled, covered - self.margin // self.stride))


class Frame(NamedTuple):
    batch: int
    rows: Axis
    columns: Axis

    @classmethod
    def of(
        cls,
        batch: int,
        in_size: Sides,
        out_size: Sides,
        taps: int,
        stride: Sides,
        padding: Sides,
        is_adjoint: bool,
    ) -> "Frame":
        """Of a convolution's input or, for the adjoint, of its output's gradient."""
        axes = [
            Axis(outputs, inputs, taps, taps - 1 - margin, spacing=step)
            if is_adjoint
            else Axis(inputs, outputs, taps, margin, stride=step)
            for inputs, outputs, step, margin in zip(
                in_size, out_size, stride, padding, strict=True
            )
        ]
        return cls(batch, *axes)

    @property
    def fits(self) -> bool:
        return self.plane * math.prod(self.phases) < MAX_PIXELS

    @property
    def pixels(self) -> int:
        return self.batch * self.rows.places * self.columns.places

    @property
    def plane(self) -> int:
        """The pixels of one phase, with the zeros that follow the last image."""
        overrun = self.rows.reach * self.columns.places + self.columns.reach
        return (blocks(self.pixels + overrun, SLACK) + 1) * SLACK

    @property
    def stride(self) -> Sides:
        return self.rows.stride, self.columns.stride

    @property
    def phases(self) -> Sides:
        return self.rows.phases, self.columns.phases
