"""The matrix products that one irrep needs.

For each irrep, the inputs give vectors z_j and each copy in the output gets y_u = Σ_j w[u, j] z_j.
A weight is a real number, or as many as there are matrices that commute with the irrep. A product
multiplies sums of weights by sums of inputs, and the outputs are sums of the products.
"""

from typing import NamedTuple

import numpy as np

from ..._math.group import Group, Irrep


class Products(NamedTuple):
    """They may take the inputs and the outputs in pairs, so the tables have axes j and u."""

    inputs: np.ndarray  # [p, component, j]
    weights: np.ndarray  # [p, u, j, part of the weight]
    outputs: np.ndarray  # [p, component, u]
    parts: np.ndarray  # [part of the weight, component, component]: how each acts on a z


def _products(*tables: list | np.ndarray, parts: list | np.ndarray, paired: int = 1) -> Products:
    inputs, weights, outputs = tables
    count = len(inputs)
    return Products(
        np.reshape(inputs, (count, -1, paired)),
        np.reshape(weights, (count, paired, paired, -1)),
        np.reshape(outputs, (count, -1, paired)),
        np.array(parts),
    )


_SAME, _TURN = [[1, 0], [0, 1]], [[0, -1], [1, 0]]
GAUSS = _products(
    [[1, 1], [0, 1], [1, 0]],
    [[1, 0], [1, 1], [-1, 1]],
    [[1, 1], [-1, 0], [0, 1]],
    parts=[_SAME, _TURN],
)
# Each row is one product's inputs, weights and outputs, by the entries 11, 12, 21 and 22.
_SEVEN = [
    [[1, 0, 0, 1], [1, 0, 0, 1], [1, 0, 0, 1]],
    [[0, 0, 1, 1], [1, 0, 0, 0], [0, 0, 1, -1]],
    [[1, 0, 0, 0], [0, 0, 1, -1], [0, 1, 0, 1]],
    [[0, 0, 0, 1], [-1, 1, 0, 0], [1, 0, 1, 0]],
    [[1, 1, 0, 0], [0, 0, 0, 1], [-1, 1, 0, 0]],
    [[-1, 0, 1, 0], [1, 0, 1, 0], [0, 0, 0, 1]],
    [[0, 1, 0, -1], [0, 1, 0, 1], [1, 0, 0, 0]],
]
STRASSEN = _products(*([row[part] for row in _SEVEN] for part in range(3)), parts=[_SAME], paired=2)


def products_for(group: Group, irrep: Irrep, in_pairs: bool) -> Products:
    parts = group.commutant(irrep)
    count, size, _ = parts.shape
    if count == size == 2:
        return GAUSS
    if size == 2 and in_pairs:
        return STRASSEN
    # One product for each part of the weight and each component.
    weights, outputs = np.repeat(np.eye(count), size, axis=0), np.tile(np.eye(size), (count, 1))
    return _products(parts.reshape(-1, size), weights, outputs, parts=parts)
