"""The real irreducible representations of SO(3), from the angular momentum operators."""

import functools
from typing import NoReturn

import numpy as np
from lie_learn import advice
from numpy.typing import NDArray


def wigner_D_matrix(
    degree: int, alpha: float, beta: float, gamma: float, field: str = "real"
) -> NDArray[np.float64]:
    """The rotation Rz(alpha) Ry(beta) Rz(gamma), acting on the real spherical harmonics.

    Rows and columns have the orders -degree to degree, so degree 1 acts on (y, z, x).
    """
    if field != "real":
        raise ValueError(f"this stand-in for lie-learn has only field='real', got {field!r}")
    if degree < 0 or degree != int(degree):
        raise ValueError(f"degree must be an integer from 0 up, got {degree!r}")
    orders, about_z, about_y = _eigenvectors(int(degree))

    def turn(axes: NDArray[np.complex128], angle: float) -> NDArray[np.float64]:
        return ((axes * np.exp(-1j * orders * angle)) @ axes.conj().T).real

    return turn(about_z, alpha) @ turn(about_y, beta) @ turn(about_z, gamma)


def __getattr__(name: str) -> NoReturn:
    # `from … import` would replace the message of an AttributeError with its own.
    raise (ImportError if name.startswith("wigner") else AttributeError)(advice(name))


@functools.cache
def _eigenvectors(
    degree: int,
) -> tuple[NDArray[np.int64], NDArray[np.complex128], NDArray[np.complex128]]:
    """The eigenvalues that J_z and J_y share, and the eigenvectors of each in the real basis."""
    orders = np.arange(-degree, degree + 1)
    # Column m is the complex harmonic of order m, as cos ± i sin with Condon and Shortley's sign.
    about_z = np.zeros((len(orders), len(orders)), complex)
    about_z[degree, degree] = 1
    for m in range(1, degree + 1):
        cosine_and_sine = [degree + m, degree - m]
        about_z[cosine_and_sine, degree + m] = (-1) ** m * np.array([1, 1j]) / np.sqrt(2)
        about_z[cosine_and_sine, degree - m] = np.array([1, -1j]) / np.sqrt(2)
    raising = np.diag(np.sqrt(degree * (degree + 1) - orders[:-1] * orders[1:]), -1)
    return orders, about_z, about_z @ np.linalg.eigh((raising - raising.T) / 2j)[1]
