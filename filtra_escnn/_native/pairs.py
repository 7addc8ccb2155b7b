"""One sparse matrix, applied to each pair of an output field and an input field."""

import numpy as np
import torch
from scipy.sparse import csr_array as Matrix
from torch import Tensor

from . import native
from .linear import apply_linear
from .structs import Structs
from .suitable import is_readable


class PairMap(Structs):
    """Expands weights [out fields, a, in fields, b] by a table [a, b, rows, channels, taps].

    The filter is [out fields · rows, in fields · channels, taps].
    """

    def __init__(self, table: np.ndarray) -> None:
        super().__init__()
        self._shape = a, b, rows, channels, taps = table.shape
        self._matrix = Matrix(table.reshape(a * b, -1).T)
        both, sides = self.map(self._matrix), ((a, b), (rows, channels * taps))
        self._forward = self.keep(both.forward), *sides[0], *sides[1]
        self._backward = self.keep(both.backward), *sides[1], *sides[0]

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        """A copy needs addresses of its own."""
        return PairMap, (self._table(),)

    def _table(self) -> np.ndarray:
        return self._matrix.T.toarray().reshape(self._shape)

    def __call__(self, weights: Tensor) -> Tensor:
        """For weights that the library can read."""
        return apply_linear(weights, self._expand, self._gradient)

    def _expand(self, weights: Tensor) -> Tensor:
        (outs, _, ins, _), (_, _, rows, channels, taps) = weights.shape, self._shape
        kernel = weights.new_empty((outs * rows, ins * channels, taps))
        return _run(self._forward, weights, kernel, outs, ins)

    def _gradient(self, kernel: Tensor) -> Tensor:
        a, b, rows, channels, taps = self._shape
        outs, ins = kernel.shape[0] // rows, kernel.shape[1] // channels
        if not torch.is_grad_enabled() and is_readable(kernel):
            return _run(self._backward, kernel, kernel.new_empty((outs, a, ins, b)), outs, ins)
        table = torch.from_numpy(self._table()).to(kernel.dtype).flatten(3)
        by_pair = kernel.reshape(outs, rows, ins, channels * taps)
        return torch.tensordot(by_pair, table, ([1, 3], [2, 3])).transpose(1, 2)


def _run(matrix: tuple[int, ...], values: Tensor, result: Tensor, outs: int, ins: int) -> Tensor:
    values = values.contiguous()
    pointers = values.data_ptr(), result.data_ptr()
    native.run(
        "map_pairs", native.PairMapping(*pointers, *matrix, outs, ins, torch.get_num_threads())
    )
    return result
