"""filtra-escnn's stand-in for py3nj. It has only `clebsch_gordan`, which escnn uses.

Without this module escnn solves for the coefficients from random rotations. Their signs then differ
between installs, and with them the meaning of the weights of an `R3Conv`.
"""

from fractions import Fraction
from math import comb, copysign, sqrt
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray


def clebsch_gordan(
    two_j1: ArrayLike,
    two_j2: ArrayLike,
    two_j3: ArrayLike,
    two_m1: ArrayLike,
    two_m2: ArrayLike,
    two_m3: ArrayLike,
) -> NDArray[np.float64]:
    """<j1 m1, j2 m2 | j3 m3> with Condon and Shortley's signs, from integers that broadcast."""
    return np.vectorize(_coefficient, [float])(two_j1, two_j2, two_j3, two_m1, two_m2, two_m3)


def __getattr__(name: str) -> NoReturn:
    # `from … import` would replace the message of an AttributeError with its own.
    raise (ImportError if name.startswith("wigner") else AttributeError)(
        f"{name} is not in filtra-escnn's stand-in for py3nj, which has only clebsch_gordan. For "
        "the real py3nj, which needs a Fortran compiler, run: pip install --upgrade py3nj"
    )


def _coefficient(j1: int, j2: int, j3: int, m1: int, m2: int, m3: int) -> float:
    """Racah's sum in binomials, exact up to its square root. The arguments are doubled."""
    if m1 + m2 != m3:
        return 0.0
    doubled = j1 + j2 - j3, j1 - j2 + j3, j2 + j3 - j1, j1 - m1, j2 + m2, j3 - m3, j3 + m3
    if min(*doubled, j1 + m1, j2 - m2) < 0 or any(n % 2 for n in doubled):
        return 0.0
    a, b, c, below, above, third, _ = (n // 2 for n in doubled)
    total = sum(
        (-1) ** k * comb(a, k) * comb(b, below - k) * comb(c, above - k)
        for k in range(min(a, below, above) + 1)
    )
    square = Fraction(
        total**2 * comb(j1, a) * comb(j2, a),
        comb(a + b + c + 1, a) * comb(j1, below) * comb(j2, above) * comb(j3, third),
    )
    return copysign(sqrt(square), total)
