"""Choosing the filters that a layer transforms. Layers of one group and size share them."""

from functools import lru_cache

from .group import PlanarGroup
from .pixels import PixelFilters
from .space import FilterSpace, SmoothFilters


@lru_cache(maxsize=16)
def filter_transforms(group: PlanarGroup, size: int, interpolation: str | None) -> FilterSpace:
    """Pixel filters or, with no interpolation, the modes."""
    if interpolation is not None:
        return PixelFilters(group, size, interpolation)
    if len(group.cosets) == 1:  # Every filter is a mode, and the taps are the plainest basis.
        return PixelFilters(group, size, "nearest")
    return SmoothFilters(group, size)
