"""The block structure of a convolution over C4 or D4, as tables for kernels to be built from.

With U[h, p, m] = x[n + h.p, in_channels[h, m]] and w[h, p, m] = rows[a, in_channels[h, m], h.p],
the output at pixel n and channel out_channels[g, a] is the sum of U[g h, p, m] w[h, p, m].
"""

import numpy as np
from numpy.typing import NDArray


def element_matrices(order: int) -> NDArray[np.int64]:
    """[order, 2, 2]: element `4 * f + r` is R^r F^f, acting on (x, y) with y upwards."""
    turn, flip = np.array([[0, -1], [1, 0]]), np.diag([1, -1])
    power = np.linalg.matrix_power
    return np.stack([power(turn, h % 4) @ power(flip, h // 4) for h in range(order)])


def tap_permutations(order: int, kernel_size: int) -> NDArray[np.int64]:
    """[order, kernel_size²]: entry [h, p] is the tap h.p, taps numbered row by row from the top."""
    last = kernel_size - 1
    row, column = np.divmod(np.arange(kernel_size**2), kernel_size)
    doubled = element_matrices(order) @ np.stack([2 * column - last, last - 2 * row])
    return (last - doubled[:, 1]) // 2 * kernel_size + (last + doubled[:, 0]) // 2


def fourier_matrix(order: int) -> NDArray[np.int64]:
    """[order, order], entries 0 and ±1: the characters, then the entries of the 2×2 block."""
    flips, turns = np.divmod(np.arange(order), 4)
    entries = element_matrices(order).reshape(order, 4).T
    if order == 4:
        return np.stack([1**turns, (-1) ** turns, entries[0], entries[2]])
    return np.stack([1**turns, (-1) ** flips, (-1) ** turns, (-1) ** (turns + flips), *entries])


def inverse_fourier_matrix(order: int) -> NDArray[np.float64]:
    forward = fourier_matrix(order)
    return forward.T / (forward**2).sum(axis=1)


def block_table(order: int) -> list[tuple[int, int, int, int]]:
    """Terms (i, j, k, sign) where ŷ[i] is the sum of sign · Û[j] · ŵ[k]: 6 for C4, 12 for D4."""
    scalars = [(i, i, i, 1) for i in range(order // 2)]
    if order == 4:  # Û times the conjugate of ŵ
        return [*scalars, (2, 2, 2, 1), (2, 3, 3, 1), (3, 3, 2, 1), (3, 2, 3, -1)]
    return scalars + [  # Û times the transpose of ŵ
        (4 + 2 * row + column, 4 + 2 * row + inner, 4 + 2 * column + inner, 1)
        for row, column, inner in np.ndindex(2, 2, 2)
    ]
