"""Finding the nearest input sizes at which a model has no break, by trying them."""

from dataclasses import replace
from functools import cache

from ..calling import at_any_size
from ..precision import full_precision
from .actions import Move
from .breaks import Search
from .inputs import Size

MOST_VOXELS = 16  # The radius of a search among volumes.


@at_any_size()
@full_precision()
def nearest_sizes(search: Search, radius: int) -> tuple[Size, ...]:
    """The nearest smaller size that works and the nearest larger one, within so many pixels."""
    given = search.inputs.size
    radius = min(radius, MOST_VOXELS) if len(given) == 3 else radius
    splits = [move for move in search.splits if move.group in search.off_grid]
    moves = search.turns + splits * bool(splits and search.layers and not search.has_own_filter)

    @cache
    def works(size: Size, fixed_axis: int | None) -> bool:
        trial = replace(search, inputs=search.inputs.resized(size))
        try:
            return not any(trial.blamed(move) for move in moves if _keeps(move, fixed_axis))
        except Exception:  # The model does not take this size.
            return False

    def mended(size: Size, axes: list[int], fixed_axis: int | None, direction: int) -> Size:
        """Each distinct side along these axes is tried on all of them. It is 0 if none works."""
        sides = {}
        for side in {size[axis] for axis in axes}:
            others = range(side, max(side + direction * (radius + 1), 1), direction)
            tried = ((n, tuple(n if a in axes else m for a, m in enumerate(size))) for n in others)
            sides[side] = next((n for n, each in tried if works(each, fixed_axis)), 0)
        return tuple(sides[n] if axis in axes else n for axis, n in enumerate(size))

    # The axis about which a volume turns may have another stride, and need no mending at all.
    axes = list(range(len(given)))
    stages: list[tuple[list[int], int | None]] = [(axes, None)]
    for axis in axes if len(axes) == 3 else ():
        if not search.inputs.group.turning_axes[2 - axis] and any(_keeps(m, axis) for m in moves):
            stages = [([other for other in axes if other != axis], axis), ([axis], None)]
            break
    found = []
    for direction in -1, 1:
        size = given
        for stage in stages:
            size = mended(size, *stage, direction) if all(size) else size
        if all(size) and works(size, None):
            found.append(size)
    return tuple(found)


def _keeps(move: Move, axis: int | None) -> bool:
    """Whether it leaves alone this axis of a volume."""
    return axis is None or 2 - axis >= len(move.pixels) or move.pixels[2 - axis, 2 - axis] > 0.5
