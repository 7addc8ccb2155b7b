"""The kernels between two irreps, found by averaging unit taps over the group."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .grid import tap_sources
from .group import Irrep
from .transforms import FilterTransforms

# Off the grid one mean is not a projection: it leaves interpolation residue that looks like a
# basis element and is not equivariant. Repeating the mean makes the residue fade.
PASSES = 8
NEW_ELEMENT_DISTANCE = 0.01


class IrrepKernels(NamedTuple):
    elements: np.ndarray  # [elements, out size, in size, k²], each of squared norm `out size`
    taps: np.ndarray  # [elements]: the base tap that each was averaged from
    first_components: np.ndarray  # [elements]: whether it came from the entry (0, 0) of that tap


@lru_cache(maxsize=1024)
def irrep_kernels(transforms: FilterTransforms, source: Irrep, target: Irrep) -> IrrepKernels:
    group, taps = transforms.group, transforms.taps
    in_size, out_size = group.irrep_size(source), group.irrep_size(target)
    entries = in_size * out_size
    mean = _mean_operator(transforms, source, target)

    # Taps that a symmetry of the grid relates give the same kernels: start from the first of them.
    orbit = [tap_sources(transforms.size, group.matrices[h])[taps] for h in group.on_grid]
    starts = np.flatnonzero(np.min(orbit, axis=0) == taps)
    starts = starts[np.argsort(np.round(transforms.radii[starts], 9), kind="stable")]
    start_taps = np.repeat(starts, entries)
    start_entries = np.tile(np.arange(entries), len(starts))

    masked = mean[:, taps].reshape(entries * len(taps), -1)
    averaged = masked[:, start_entries * len(taps) + start_taps]
    for _ in range(PASSES - 2):
        averaged = masked @ averaged
    candidates = (mean.reshape(-1, len(masked)) @ averaged).T

    kept = _independent(candidates)
    elements = candidates[kept]
    elements *= np.sqrt(out_size) / np.linalg.norm(elements, axis=1, keepdims=True)
    return IrrepKernels(
        elements.reshape(len(kept), out_size, in_size, transforms.size**2),
        start_taps[kept],
        start_entries[kept] == 0,
    )


def _mean_operator(transforms: FilterTransforms, source: Irrep, target: Irrep) -> np.ndarray:
    """κ → mean_g ψ_out(g) (T_g κ) ψ_in(g)⁻¹, as [entries, k², entries · taps]."""
    group = transforms.group
    on_entries = np.einsum("gac,gbd->gabcd", group.irrep(target), group.irrep(source))
    entries = on_entries.shape[1] * on_entries.shape[2]
    on_entries = on_entries.reshape(group.order, entries, entries)
    over_cosets = np.tensordot(on_entries[group.cosets], transforms.per_coset, axes=(0, 0))
    over_cosets = over_cosets.swapaxes(1, 2).reshape(entries, transforms.size**2, -1)
    total = np.zeros_like(over_cosets)
    for h in group.on_grid:
        moved = over_cosets[:, tap_sources(transforms.size, group.matrices[h])]
        total += np.tensordot(on_entries[h], moved, axes=1)
    return total / group.order


def _independent(candidates: np.ndarray) -> list[int]:
    """The candidates that lie far enough from the span of those kept before them."""
    kept: list[int] = []
    span = np.empty_like(candidates)
    for position, candidate in enumerate(candidates):
        known = span[: len(kept)]
        rest = candidate - (known @ candidate) @ known
        rest -= (known @ rest) @ known  # Twice, or rounding would build up in large kernels.
        distance = np.linalg.norm(rest)
        if distance > NEW_ELEMENT_DISTANCE:
            span[len(kept)] = rest / distance
            kept.append(position)
    return kept
