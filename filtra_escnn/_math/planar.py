"""The groups of rotations and reflections of the plane."""

import functools
import math
from collections.abc import Callable

import numpy as np

from .group import Group, Irrep

MAX_ROTATIONS = 128
# SO(2) and O(2) are sampled at this many angles, which keeps any two such frequencies' sum apart.
CONTINUOUS = 256
MAX_FREQUENCY = 63


def rotation(angle: np.ndarray | float) -> np.ndarray:
    cos, sin = np.cos(angle), np.sin(angle)
    return np.stack([np.stack([cos, -sin], -1), np.stack([sin, cos], -1)], -2)


class PlanarGroup(Group):
    """C_N or, given a mirror axis in radians, D_N. With N = CONTINUOUS, SO(2) or O(2).

    Element number f·N + n is rⁿmᶠ: the mirror if f = 1, then n steps anticlockwise.
    """

    def __init__(self, rotations: int, mirror_axis: float | None = None) -> None:
        self.arguments = self.rotations, self.mirror_axis = rotations, mirror_axis
        self.planar = self
        self.is_continuous, self.has_mirror = rotations == CONTINUOUS, mirror_axis is not None
        self.mirrored, steps = np.divmod(np.arange(rotations * (1 + self.has_mirror)), rotations)
        self.angles = steps * 2 * np.pi / rotations
        signs = 1 - 2 * self.mirrored
        product = (steps[:, None] + signs[:, None] * steps) % rotations
        product += (self.mirrored[:, None] ^ self.mirrored) * rotations

        irreps = {}
        for k in range(rotations // 2 + 1):
            size = 2 if 2 * k % rotations else 1
            irreps[0, k] = self.turns(k * self.angles)[:, :size, :size]
            if size == 1 and self.has_mirror:
                irreps[1, k] = irreps[0, k] * signs[:, None, None]
        super().__init__(
            self._name(),
            self.turns(self.angles + 2 * (mirror_axis or 0.0) * self.mirrored),
            product,
            [1 % rotations, rotations][: 1 + self.has_mirror],
            dict(sorted(irreps.items())),
        )

    def __reduce__(self) -> tuple[Callable[..., "PlanarGroup"], tuple[int, float | None]]:
        return planar_group, (self.rotations, self.mirror_axis)

    def turns(self, angles: np.ndarray) -> np.ndarray:
        """For each element, the mirror in the x axis if it has one, and then this rotation."""
        matrices = rotation(angles)
        matrices[:, :, 1] *= (1 - 2 * self.mirrored)[:, None]
        return matrices

    def _name(self) -> str:
        if self.mirror_axis is None:
            return "SO(2)" if self.is_continuous else f"C{self.rotations}"
        degrees = round(math.degrees(self.mirror_axis), 4) % 180
        name = "O(2)" if self.is_continuous else f"D{self.rotations}"
        return f"{name} with its axis at {degrees:g} degrees"

    def irrep_name(self, irrep: Irrep) -> str:
        """As the hosts number it."""
        j, k = irrep
        return f"{1 if self.irrep_size(irrep) == 2 else j}, {k}" if self.has_mirror else str(k)

    def grid_symmetries(self) -> "PlanarGroup":
        """H, as a group of its own."""
        rotations = math.gcd(self.rotations, 4)
        mirrors = [g for g in self.on_grid if self.mirrored[g]]
        if not mirrors:
            return planar_group(rotations, None)
        cos, sin = self.matrices[mirrors[0], :, 0]
        eighths = round(math.atan2(sin, cos) / (math.pi / 2)) % (4 // rotations)
        return planar_group(rotations, eighths * math.pi / 4)


@functools.lru_cache(maxsize=256)
def planar_group(rotations: int, mirror_axis: float | None, /) -> PlanarGroup:
    """Layers share the one object, and with it all that is worked out from it."""
    return PlanarGroup(rotations, mirror_axis)
