"""Slow, obvious versions of the method's formulas, with a loop over the group."""

import numpy as np
import scipy.linalg


def taps(size):
    return np.array([(c - (size - 1) / 2, (size - 1) / 2 - r) for r, c in np.ndindex(size, size)])


def covariance(size, g):
    """C_g[x, y] = c(‖x − g·y‖)"""
    z = 5**0.5 / 3 * np.linalg.norm(taps(size)[:, None] - taps(size) @ g.T, axis=2)
    return (1 + z + z**2 / 3) * np.exp(-z)


def modes(matrices, rho, size):
    """The v with mean_g (ρ(g) ⊗ C_g) v = λ (I ⊗ C) v and λ > 0.9, as rows."""
    mean = sum(np.kron(r, covariance(size, g)) for g, r in zip(matrices, rho, strict=True))
    metric = np.kron(np.eye(rho.shape[1]), covariance(size, np.eye(2)))
    purities, vectors = scipy.linalg.eigh(mean / len(rho), metric)
    return vectors[:, purities > 0.9].T


def averaged_kernels(transforms, rho, kept, size):
    """Unit taps, averaged eight times and taken in order of radius if they are new, as rows."""
    mean = sum(np.kron(r, t) for r, t in zip(rho, transforms, strict=True)) / len(rho)
    inside = np.tile(np.isin(np.arange(size * size), kept), rho.shape[1])
    found = np.empty((0, len(mean)))
    for tap in sorted(kept, key=lambda tap: round(np.linalg.norm(taps(size)[tap]), 9)):
        for entry in range(rho.shape[1]):
            kernel = np.eye(len(mean))[entry * size * size + tap]
            for _ in range(8):
                kernel = mean @ (kernel * inside)
            span = np.linalg.qr(found.T)[0]
            if np.linalg.norm(kernel - span @ (span.T @ kernel)) > 0.01:
                found = np.vstack([found, kernel])
    return found


def projector(rows):
    span = scipy.linalg.orth(rows.T, rcond=1e-9) if len(rows) else rows.T
    return span @ span.T
