"""The groups of rotations and reflections of the plane."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .grid import maps_grid_to_itself

Irrep = tuple[int, int]  # The paper's (j, k): the sign under the mirror, and the frequency.

MAX_ROTATIONS = 128
# SO(2) and O(2) are sampled at this many angles, which keeps any two such frequencies' sum apart.
CONTINUOUS = 256
MAX_FREQUENCY = 63


def rotation(angle: np.ndarray | float) -> np.ndarray:
    cos, sin = np.cos(angle), np.sin(angle)
    return np.stack([np.stack([cos, -sin], -1), np.stack([sin, cos], -1)], -2)


@dataclass(frozen=True)
class PlanarGroup:
    """C_N or, given a mirror axis in radians, D_N. With N = CONTINUOUS, SO(2) or O(2).

    Element number f·N + n is rⁿmᶠ: the mirror if f = 1, then n steps anticlockwise.
    """

    rotations: int
    mirror_axis: float | None = None

    @property
    def is_continuous(self) -> bool:
        return self.rotations == CONTINUOUS

    @property
    def has_mirror(self) -> bool:
        return self.mirror_axis is not None

    @property
    def order(self) -> int:
        return self.rotations * (2 if self.has_mirror else 1)

    @cached_property
    def mirrored(self) -> np.ndarray:
        return np.arange(self.order) // self.rotations

    @cached_property
    def angles(self) -> np.ndarray:
        return np.arange(self.order) % self.rotations * 2 * np.pi / self.rotations

    @cached_property
    def matrices(self) -> np.ndarray:
        """The action on the plane, [order, 2, 2]."""
        turned = rotation(self.angles + 2 * (self.mirror_axis or 0.0) * self.mirrored)
        turned[:, :, 1] *= (1 - 2 * self.mirrored)[:, None]
        return turned

    @cached_property
    def product(self) -> np.ndarray:
        """product[a, b] is the element a·b."""
        f, n = np.divmod(np.arange(self.order), self.rotations)
        steps = (n[:, None] + (1 - 2 * f[:, None]) * n) % self.rotations
        return (f[:, None] ^ f) * self.rotations + steps

    @cached_property
    def inverse(self) -> np.ndarray:
        return self.product.argmin(axis=1)

    @cached_property
    def on_grid(self) -> np.ndarray:
        """The subgroup H of the elements that map the pixel grid to itself."""
        return np.flatnonzero(maps_grid_to_itself(self.matrices))

    @cached_property
    def cosets(self) -> np.ndarray:
        """The first element c of each coset Hc."""
        return np.unique(self.product[self.on_grid].min(axis=0))

    @property
    def generators(self) -> np.ndarray:
        """The smallest rotation and, if there is one, the mirror."""
        return np.array([1 % self.rotations, self.rotations][: 1 + self.has_mirror])

    def grid_symmetries(self) -> "PlanarGroup":
        """H, as a group of its own."""
        rotations = math.gcd(self.rotations, 4)
        mirrors = [g for g in self.on_grid if self.mirrored[g]]
        if not mirrors:
            return PlanarGroup(rotations)
        cos, sin = self.matrices[mirrors[0], :, 0]
        eighths = round(math.atan2(sin, cos) / (math.pi / 2)) % (4 // rotations)
        return PlanarGroup(rotations, eighths * math.pi / 4)

    def find(self, matrix: np.ndarray) -> int | None:
        """The element that acts on the plane by this matrix, if there is one."""
        found = np.flatnonzero(np.abs(self.matrices - matrix).max(axis=(1, 2)) < 1e-9)
        return int(found[0]) if len(found) else None

    @property
    def labels(self) -> list[Irrep]:
        """The paper's (j, k), in the order of the columns of its Fourier basis."""
        signs = range(2 if self.has_mirror else 1)
        return [(j, k) for j in signs for k in range(self.rotations // 2 + 1)]

    @cached_property
    def irreps(self) -> list[Irrep]:
        """The labels of the distinct irreps: a 2-D (1, k) is (0, k) in another basis."""
        return [irrep for irrep in self.labels if not irrep[0] or self.irrep_size(irrep) == 1]

    def irrep_size(self, irrep: Irrep) -> int:
        return 1 if 2 * irrep[1] % self.rotations == 0 else 2

    def irrep(self, irrep: Irrep) -> np.ndarray:
        """The paper's ψ_jk at every element, [order, size, size]."""
        j, k = irrep
        size = self.irrep_size(irrep)
        psi = rotation(k * self.angles)
        psi[:, :, 1] *= (1 - 2 * self.mirrored)[:, None]
        return (psi * ((-1.0) ** (j * self.mirrored))[:, None, None])[:, :size, :size]

    def represent(self, generators: np.ndarray) -> np.ndarray:
        """A representation at every element, from its matrices at r and (for D_N) at m."""
        powers = [np.eye(generators.shape[-1])]
        for _ in range(self.rotations - 1):
            powers.append(generators[0] @ powers[-1])
        turns = np.stack(powers)
        return np.concatenate([turns, turns @ generators[1]]) if self.has_mirror else turns


def group_mean(matrices: np.ndarray, tables: np.ndarray) -> np.ndarray:
    """mean_g tables[g] ⊗ matrices[g], as one matrix."""
    total = np.tensordot(tables, matrices / len(matrices), axes=(0, 0)).swapaxes(1, 2)
    return total.reshape(tables.shape[1] * matrices.shape[1], -1)
