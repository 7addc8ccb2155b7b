"""The things that a comparison sets side by side."""

from contextlib import AbstractContextManager

from .._conv.options import use_basis

HARMONIC, SMOOTH, PLAIN = "harmonic", "filtra-smooth", "plain"

# name → (basis, interpolation). The last one is the paper's own layer.
CONTENDERS = {
    HARMONIC: ("harmonic", None),
    "filtra": ("filtra", None),
    "filtra-full": ("filtra-full", None),
    SMOOTH: (SMOOTH, None),
    "filtra-bilinear": ("filtra", "bilinear"),
}
COLOURS = {name: f"C{index}" for index, name in enumerate(CONTENDERS)} | {PLAIN: "gray"}


def use_contender(name: str, algorithm: str | None = None) -> AbstractContextManager[None]:
    basis, interpolation = CONTENDERS[name]
    return use_basis(basis, interpolation=interpolation, algorithm=algorithm)
