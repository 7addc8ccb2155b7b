"""The paper's table of kernels, transcribed slowly and literally.

A filter is a function `at(angle, mirrored)` that returns κ(φ − angle), or κ(angle − φ).
Kernels have the shape [outputs, inputs, taps].
"""

import numpy as np


def thetas(n):
    return 2 * np.pi * np.arange(n) / n


def beta(n, k):
    columns = [np.cos(k * thetas(n)), np.sin(k * thetas(n))]
    return np.stack(columns[:1] if k == 0 or 2 * k == n else columns, axis=1)


def stack(at, n, mirrored=False):
    """K, or K̄."""
    return np.stack([at(theta, mirrored) for theta in thetas(n)])


def cyclic_irrep_kernel(at, n, k, mirrored=False):
    """K_k = diag(K) β_k."""
    return stack(at, n, mirrored)[:, None, :] * beta(n, k)[:, :, None]


def dihedral_irrep_kernel(at, n, j, k):
    """K_jk."""
    plain, mirrored = (cyclic_irrep_kernel(at, n, k, flag) for flag in (False, True))
    return np.concatenate([plain, (-1) ** j * mirrored])


def fourier_basis(n):
    """V."""
    return np.concatenate([beta(n, k) for k in range(n // 2 + 1)], axis=1)


def regular_kernel(filters, n, dihedral):
    v = fourier_basis(n)
    filters = iter(filters)
    frequencies = range(n // 2 + 1)
    if dihedral:
        blocks = [
            dihedral_irrep_kernel(next(filters), n, j, k) for j in (0, 1) for k in frequencies
        ]
        v = np.block([[v, v], [v, -v]])
    else:
        blocks = [cyclic_irrep_kernel(next(filters), n, k) for k in frequencies]
    return np.einsum("oft,fi->oit", np.concatenate(blocks, axis=1), np.linalg.inv(v))


def shift(n, i):
    """P(i)."""
    return np.roll(np.eye(n), i, axis=0)


def reversed_shift(n, i):
    """B(i)."""
    return shift(n, i) @ np.eye(n)[-np.arange(n)]


def psi(n, j, k, i, reflects):
    angle = k * thetas(n)[i]
    matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    if reflects:
        matrix = (-1) ** j * matrix @ np.diag([1, -1])
    size = beta(n, k).shape[1]
    return matrix[:size, :size]


def dihedral_regular(n, i, reflects):
    if reflects:
        return np.kron([[0, 1], [1, 0]], reversed_shift(n, i))
    return np.kron(np.eye(2), shift(n, i))


def bilinear_filter(pixels, axis=0.0):
    """A square of pixels as a filter, sampled one tap at a time."""
    size = len(pixels)
    middle = (size - 1) / 2

    def sample(x, y):
        row, column = np.clip([middle - y, x + middle], 0, size - 1)
        return sum(
            pixels[r, c] * max(0, 1 - abs(r - row)) * max(0, 1 - abs(c - column))
            for r, c in np.ndindex(size, size)
        )

    def at(angle, mirrored):
        values = []
        for row, column in np.ndindex(size, size):
            x, y = column - middle, middle - row
            radius, phi = np.hypot(x, y), np.arctan2(y, x)
            phi = angle + 2 * axis - phi if mirrored else phi - angle
            values.append(sample(radius * np.cos(phi), radius * np.sin(phi)))
        return np.array(values)

    return at
