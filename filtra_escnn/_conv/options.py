"""Choosing a layer's basis, interpolation and algorithm: by argument, or by `use_basis`."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

from .._checks import require_one_of
from .._math.grid import INTERPOLATIONS

HARMONIC = "harmonic"
BASES = (HARMONIC, "filtra", "filtra-full")
ALGORITHMS = ("auto", "dense", "fourier")
HARMONIC_ARGUMENTS = ("sigma", "rings", "frequencies_cutoff", "maximum_offset", "basis_filter")


class ClassDefault(str):
    """A default basis in a signature. Unlike the same word from a caller, it yields to a block."""


class Options(NamedTuple):
    basis: str
    interpolation: str  # Empty for the harmonic basis.
    algorithm: str
    from_block: bool = False


@dataclass
class _Block:
    options: Options
    warned: bool = False


_block: ContextVar[_Block | None] = ContextVar("filtra_escnn.use_basis", default=None)


def checked_options(basis: str, interpolation: str | None, algorithm: str | None) -> Options:
    require_one_of("basis", basis, BASES)
    if algorithm is None:
        algorithm = "dense" if basis == HARMONIC else "auto"
    require_one_of("algorithm", algorithm, ALGORITHMS)
    if basis == HARMONIC:
        if interpolation is not None:
            raise ValueError(
                f"interpolation={interpolation!r} has no meaning for the harmonic basis; "
                "leave it out, or pass basis='filtra' or basis='filtra-full'"
            )
        return Options(basis, "", algorithm)
    interpolation = "kriging" if interpolation is None else interpolation
    require_one_of("interpolation", interpolation, INTERPOLATIONS)
    return Options(str(basis), interpolation, algorithm)


@contextmanager
def use_basis(
    basis: str, *, interpolation: str | None = None, algorithm: str | None = None
) -> Iterator[None]:
    """Set the default for every `R2Conv` and `R2ConvTransposed` that this thread builds inside.

    Blocks nest, and an explicit `basis=` wins. Under a FILTRA basis, arguments that only tune the
    harmonic one are ignored, and layers over SO(2) or O(2) stay harmonic, with one warning.
    """
    token = _block.set(_Block(checked_options(basis, interpolation, algorithm)))
    try:
        yield
    finally:
        _block.reset(token)


def resolve(
    basis: str | None, interpolation: str | None, algorithm: str | None, continuous: bool
) -> Options:
    """One layer's options, from its own arguments and the innermost block."""
    block = _block.get()
    explicit = basis is not None and not isinstance(basis, ClassDefault)
    if block is None or (explicit and basis != block.options.basis):
        return checked_options(HARMONIC if basis is None else basis, interpolation, algorithm)
    default = block.options
    if continuous and not explicit and default.basis != HARMONIC:
        if not block.warned:
            block.warned = True
            warn_continuous(default.basis, stacklevel=4)
        return checked_options(HARMONIC, None, algorithm)
    return checked_options(
        default.basis,
        (default.interpolation or None) if interpolation is None else interpolation,
        default.algorithm if algorithm is None else algorithm,
    )._replace(from_block=not explicit)


def warn_continuous(basis: str, stacklevel: int) -> None:
    warnings.warn(
        f"basis={basis!r} needs a finite group, so layers over SO(2) or O(2) stay harmonic",
        stacklevel=stacklevel,
    )
