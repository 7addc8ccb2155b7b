"""The test images, one batch for each input of a model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..._hosts.protocols import FieldType
from ..._math.waves import PlaneWaves, in_dimensions, pixel_positions
from .actions import Action, Move, Symmetries

Size = tuple[int, ...]  # An image's sides, or a volume's. [batch, channels] has none.


class InputKind(NamedTuple):
    field_type: FieldType
    action: Action
    size: Size


@dataclass(frozen=True)
class Inputs:
    each: tuple[InputKind, ...]
    samples: int
    sigma: float
    seed: int
    move: Move = Move()
    # The point of the largest image about which they turn. With None, the grid turns with them.
    pivot: np.ndarray | None = None
    fades: bool = False  # Whether they go to zero outside a disk, a cylinder or a ball.
    gain: float = 1.0

    @property
    def size(self) -> Size:
        """The size of the largest image."""
        return max((entry.size for entry in self.each), key=lambda size: (len(size), size))

    @property
    def group(self) -> Symmetries:
        return self.each[0].action.group

    def resized(self, size: Size) -> "Inputs":
        """With another size for the largest images."""
        each = [e._replace(size=size) if e.size == self.size else e for e in self.each]
        return replace(self, each=tuple(each))

    def few(self, most: int = 2) -> "Inputs":
        """Enough to tell equal from unequal. A batch of one would trip up a model's `squeeze`."""
        return replace(self, samples=min(self.samples, most))

    def moved(self, move: Move) -> "Inputs":
        return replace(self, move=move)

    def batches(self, dtype: DTypeLike) -> Iterator[np.ndarray]:
        for seed, (field_type, action, size) in enumerate(self.each, self.seed):
            sides = size or (1, 1)
            waves = PlaneWaves(self.samples, field_type.size, self.sigma, seed, len(sides))
            waves.amplitudes = self.gain * action.on_channels(self.move.channels, waves.amplitudes)
            if not size:
                yield waves.sample(pixel_positions(*sides), dtype)[:, :, 0, 0]
                continue
            batch = waves.sample(self._grid(size), dtype)
            if self.fades and (turning := self.group.turning_axes[: len(size)]).any():
                reach = min(np.compress(turning[::-1], size)) / 2
                radius = np.linalg.norm(pixel_positions(*size) * turning, axis=-1) / reach
                batch *= np.cos(np.pi / 2 * np.minimum(radius, 1)) ** 2
            yield batch

    def _grid(self, size: Size) -> np.ndarray:
        matrix = in_dimensions(len(size), self.move.pixels)
        if self.pivot is None:  # A quarter turn swaps two sides.
            exact = np.round(matrix)
            return pixel_positions(*(np.abs(exact) @ size[::-1]).astype(int)[::-1]) @ exact
        scale = (max(size) - 1) / max(max(self.size) - 1, 1)
        pivot = np.pad(self.pivot, (0, len(size)))[: len(size)]
        return (pixel_positions(*size) - scale * pivot) @ matrix
