"""The test images, one batch for each input of a model."""

from dataclasses import dataclass, replace

import numpy as np

from ..._hosts.protocols import FieldType
from ..._math.waves import PlaneWaves, pixel_positions
from .actions import Action

Size = tuple[int, int]


@dataclass(frozen=True)
class Input:
    field_type: FieldType
    action: Action
    size: Size | None  # None for [batch, channels].

    @property
    def extent(self) -> Size:
        return self.size or (1, 1)


@dataclass(frozen=True)
class Inputs:
    each: tuple[Input, ...]
    samples: int
    sigma: float
    seed: int

    @property
    def size(self) -> Size:
        """The size of the largest image."""
        return max(entry.extent for entry in self.each)

    def resized(self, size: Size) -> "Inputs":
        """With another size for the largest images."""
        each = [replace(e, size=size) if e.size == self.size else e for e in self.each]
        return replace(self, each=tuple(each))

    def few(self) -> "Inputs":
        """Enough to tell equal from unequal. A batch of one would trip up a model's `squeeze`."""
        return replace(self, samples=min(self.samples, 2))

    def on_grid(self, matrix: np.ndarray) -> list[np.ndarray]:
        """The images under a symmetry of the grid. A quarter turn swaps height and width."""
        exact = np.round(matrix)
        sides = 1 if exact[0, 0] else -1
        return [
            self._sample(index, matrix, pixel_positions(*entry.extent[::sides]) @ exact)
            for index, entry in enumerate(self.each)
        ]

    def about(self, pivot: np.ndarray, matrix: np.ndarray, fade: bool) -> list[np.ndarray]:
        """The images under any symmetry, about a point (x, y) of the largest one.

        With `fade`, they go to zero outside a disk.
        """
        images = []
        for index, entry in enumerate(self.each):
            pixels = pixel_positions(*entry.extent)
            scale = (max(entry.extent) - 1) / max(max(self.size) - 1, 1)
            image = self._sample(index, matrix, (pixels - scale * pivot) @ matrix)
            if fade and entry.size is not None:
                radius = np.linalg.norm(pixels, axis=2) / (min(entry.size) / 2)
                image *= np.cos(np.pi / 2 * np.minimum(radius, 1)) ** 2
            images.append(image)
        return images

    def _sample(self, index: int, matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
        entry = self.each[index]
        waves = PlaneWaves(self.samples, entry.field_type.size, self.sigma, self.seed + index)
        batch = entry.action.on_channels(matrix, waves.sample(points))
        return batch[:, :, 0, 0] if entry.size is None else batch
