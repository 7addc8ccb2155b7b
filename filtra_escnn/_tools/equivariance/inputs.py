"""The test images, one batch for each input of a model."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..._hosts.protocols import FieldType
from ..._math.waves import PlaneWaves, pixel_positions
from .actions import Action

Size = tuple[int, int]


class InputKind(NamedTuple):
    field_type: FieldType
    action: Action
    size: Size | None  # None for [batch, channels].


@dataclass(frozen=True)
class Inputs:
    each: tuple[InputKind, ...]
    samples: int
    sigma: float
    seed: int
    matrix: np.ndarray = field(default_factory=lambda: np.eye(2))  # The symmetry that moves them.
    # The (x, y) in the largest image about which they turn. With None, the grid turns with them.
    pivot: np.ndarray | None = None
    fades: bool = False  # Whether they go to zero outside a disk.
    gain: float = 1.0

    @property
    def size(self) -> Size:
        """The size of the largest image."""
        return max(entry.size or (1, 1) for entry in self.each)

    def resized(self, size: Size) -> "Inputs":
        """With another size for the largest images."""
        each = [e._replace(size=size) if e.size == self.size else e for e in self.each]
        return replace(self, each=tuple(each))

    def few(self, most: int = 2) -> "Inputs":
        """Enough to tell equal from unequal. A batch of one would trip up a model's `squeeze`."""
        return replace(self, samples=min(self.samples, most))

    def batches(self, dtype: DTypeLike) -> Iterator[np.ndarray]:
        for seed, (field_type, action, size) in enumerate(self.each, self.seed):
            waves = PlaneWaves(self.samples, field_type.size, self.sigma, seed)
            waves.amplitudes = self.gain * action.on_channels(self.matrix, waves.amplitudes)
            batch = waves.sample(self._grid(size or (1, 1)), dtype)
            if size and self.fades:
                radius = np.linalg.norm(pixel_positions(*size), axis=2) / (min(size) / 2)
                batch *= np.cos(np.pi / 2 * np.minimum(radius, 1)) ** 2
            yield batch if size else batch[:, :, 0, 0]

    def _grid(self, size: Size) -> np.ndarray:
        if self.pivot is None:  # A quarter turn swaps height and width.
            exact = np.round(self.matrix)
            return pixel_positions(*size[:: 1 if exact[0, 0] else -1]) @ exact
        scale = (max(size) - 1) / max(max(self.size) - 1, 1)
        return (pixel_positions(*size) - scale * self.pivot) @ self.matrix
