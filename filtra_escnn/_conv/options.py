"""Choosing a layer's basis and its other options: by argument, or by `use_basis`."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from .._checks import require_one_of
from .._math.bases import FILTRA_BASES, HARMONIC, basis_names
from .._math.grid import INTERPOLATIONS

ALGORITHMS = ("auto", "dense", "fourier", "fastest")
HARMONIC_ARGUMENTS = ("sigma", "rings", "frequencies_cutoff", "maximum_offset", "basis_filter")


class ClassDefault(str):
    """A default basis in a signature. Unlike the same word from a caller, it yields to a block."""


class Options(NamedTuple):
    basis: str
    interpolation: str | None  # Only the pixel bases have one.
    algorithm: str
    isotropic: bool
    from_block: bool = False


class _UseBasis(NamedTuple):
    options: Options
    said: set[str]


_block: ContextVar[_UseBasis | None] = ContextVar("filtra_escnn.use_basis", default=None)


def checked_options(
    basis: str, interpolation: str | None, algorithm: str | None, isotropic: bool | None = None
) -> Options:
    if not isinstance(isotropic, bool | None):
        raise TypeError(f"isotropic={isotropic!r} is not a truth value; use True or False")
    require_one_of("basis", basis, basis_names())
    if algorithm is None:
        algorithm = "dense" if basis == HARMONIC else "auto"
    require_one_of("algorithm", algorithm, ALGORITHMS)
    if basis in FILTRA_BASES and FILTRA_BASES[basis].takes_interpolation:
        interpolation = "kriging" if interpolation is None else interpolation
        require_one_of("interpolation", interpolation, INTERPOLATIONS)
    elif interpolation is not None:
        raise ValueError(
            f"interpolation={interpolation!r} has no meaning for basis={basis!r}; "
            "leave it out, or pass basis='filtra' or basis='filtra-full'"
        )
    return Options(str(basis), interpolation, algorithm, bool(isotropic))


def describe(basis: str, interpolation: str | None, isotropic: bool = False) -> str:
    text = f"basis={basis!r}" + f", interpolation={interpolation!r}" * bool(interpolation)
    return text + ", isotropic=True" * isotropic


@contextmanager
def use_basis(
    basis: str,
    *,
    interpolation: str | None = None,
    algorithm: str | None = None,
    isotropic: bool | None = None,
) -> Iterator[None]:
    """Set the defaults of every `R2Conv`, `R3Conv`, transposed one and `Linear` built inside.

    The block is local to its thread. Blocks nest, and a layer's own `basis=` wins. What the basis
    cannot honour, such as `sigma` or an `R2Diffop`, is named in a warning, once for the block.

    Args:
        basis: "filtra", "filtra-full", "filtra-smooth" or "harmonic".
        interpolation: for the first two: "kriging", "bilinear", "bicubic" or "nearest".
        algorithm: "auto", "dense", "fourier" or "fastest".
        isotropic: whether each convolution, in any basis, works on the disk that is inscribed in
            its input and low-passes before a stride, so that the model holds at any angle. Left
            out, it follows an enclosing block, or else is off.

    >>> import filtra_escnn
    >>> from escnn import gspaces, nn
    >>> space = gspaces.rot2dOnR2(8)
    >>> fields = space.type(space.regular_repr)
    >>> with filtra_escnn.use_basis("filtra-full"):
    ...     conv = nn.R2Conv(fields, fields, 3)
    >>> conv.basis, conv.filter.shape
    ('filtra-full', torch.Size([8, 8, 3, 3]))
    """
    options = checked_options(basis, interpolation, algorithm, _inherited(isotropic))
    token = _block.set(_UseBasis(options, set()))
    try:
        yield
    finally:
        _block.reset(token)


def _inherited(isotropic: bool | None) -> bool | None:
    """Whatever the basis, since one layer without the option would show the whole border."""
    block = _block.get()
    return block.options.isotropic if block is not None and isotropic is None else isotropic


def resolve(
    basis: str | None, interpolation: str | None, algorithm: str | None, isotropic: bool | None
) -> Options:
    """One layer's options, from its own arguments and the innermost block."""
    block, isotropic = _block.get(), _inherited(isotropic)
    explicit = basis is not None and not isinstance(basis, ClassDefault)
    if block is None or (explicit and basis != block.options.basis):
        basis = HARMONIC if basis is None else basis
        return checked_options(basis, interpolation, algorithm, isotropic)
    return checked_options(
        block.options.basis,
        block.options.interpolation if interpolation is None else interpolation,
        block.options.algorithm if algorithm is None else algorithm,
        isotropic,
    )._replace(from_block=not explicit)


def warn_once_per_block(message: str, stacklevel: int) -> None:
    """Say what the innermost block cannot honour, if it asks for more than the host's layers."""
    block = _block.get()
    if block is None or message in block.said:
        return
    if block.options.basis != HARMONIC or block.options.isotropic:
        block.said.add(message)
        warnings.warn(f"use_basis({block.options.basis!r}): {message}", stacklevel=stacklevel + 1)
