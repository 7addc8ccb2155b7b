"""Lean forward passes for the hosts' other modules."""

from ..host import Patch

PATCHES: tuple[Patch, ...] = ()
