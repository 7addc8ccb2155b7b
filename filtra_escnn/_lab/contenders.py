"""The things that a comparison sets side by side."""

from contextlib import AbstractContextManager

from .._conv.options import use_basis
from .._math.bases import HARMONIC as HARMONIC
from .._math.bases import SMOOTH as SMOOTH
from .._math.bases import basis_names

PLAIN = "plain"

# name → (basis, interpolation). The last one is the paper's own layer.
CONTENDERS: dict[str, tuple[str, str | None]] = {name: (name, None) for name in basis_names()}
CONTENDERS["filtra-bilinear"] = "filtra", "bilinear"
COLOURS = {name: f"C{index}" for index, name in enumerate(CONTENDERS)} | {PLAIN: "gray"}


def use_isotropic(isotropic: bool) -> AbstractContextManager[None]:
    """For every contender that is built inside."""
    return use_basis(HARMONIC, isotropic=isotropic)


def use_contender(name: str, algorithm: str | None = None) -> AbstractContextManager[None]:
    basis, interpolation = CONTENDERS[name]
    return use_basis(basis, interpolation=interpolation, algorithm=algorithm)
