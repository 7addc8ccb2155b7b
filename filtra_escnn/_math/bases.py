"""The table of bases: every name that `basis=` takes, and all that depends on it."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from .group import Group
from .pixels import PixelFilters
from .space import FilterSpace, SmoothFilters

HARMONIC, FULL, SMOOTH = "harmonic", "filtra-full", "filtra-smooth"


class Traits(NamedTuple):
    # From the group, the kernel's size and, if it takes one, the interpolation.
    filters: Callable[..., FilterSpace]
    takes_interpolation: bool = False
    is_complete: bool = True  # Whether each component of an irrep has a filter, or only the first.
    is_smooth: bool = False  # Whether the modes span it. It then covers the continuous groups.


def _smooth_filters(group: Group, size: int) -> FilterSpace:
    if len(group.cosets) == 1:  # Every filter is a mode, and the taps are the plainest basis.
        return PixelFilters(group, size, "nearest")
    return SmoothFilters(group, size)


# The harmonic basis is the hosts' own, and transforms no filters.
FILTRA_BASES = {
    "filtra": Traits(PixelFilters, takes_interpolation=True, is_complete=False),
    FULL: Traits(PixelFilters, takes_interpolation=True),
    SMOOTH: Traits(_smooth_filters, is_smooth=True),
}


def basis_names() -> list[str]:
    return [HARMONIC, *FILTRA_BASES]


def filter_space(basis: str, group: Group, size: int, interpolation: str | None) -> FilterSpace:
    options = [] if interpolation is None else [interpolation]
    return shared_filters(FILTRA_BASES[basis].filters, group, size, *options)


@lru_cache(maxsize=16)
def shared_filters(make: Callable[..., FilterSpace], *arguments: Group | int | str) -> FilterSpace:
    return make(*arguments)
