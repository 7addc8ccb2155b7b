"""Arrays and sparse matrices in the form that the library reads."""

import ctypes

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array as Matrix

from . import native

ENTRY = np.dtype([("source", np.int32), ("factor", np.float32)])


class Structs:
    """The addresses that it hands out are valid for as long as it lives."""

    def __init__(self) -> None:
        self._kept: list[object] = []

    def keep(self, value: ctypes.Structure | ctypes.Array) -> int:
        self._kept.append(value)
        return ctypes.addressof(value)

    def table(self, values: ArrayLike, dtype: np.dtype | type = np.int32) -> int:
        array = np.ascontiguousarray(values, dtype=dtype)
        self._kept.append(array)
        return array.ctypes.data

    def entries(self, sources: np.ndarray, factors: np.ndarray) -> int:
        entries = np.empty(sources.shape, ENTRY)
        entries["source"], entries["factor"] = sources, factors
        return self.table(entries, ENTRY)

    def sums(self, matrix: Matrix, rows: np.ndarray | None = None) -> native.Sums:
        """Of all its rows, or only of these."""
        rows = np.arange(matrix.shape[0]) if rows is None else rows
        lengths = np.diff(matrix.indptr)[rows]
        order = rows[np.argsort(lengths, kind="stable")]
        runs = np.stack(np.unique(lengths, return_counts=True)[::-1], axis=1)
        matrix = matrix[order]
        tables = self.table(runs), self.table(order), self.entries(matrix.indices, matrix.data)
        return native.Sums(len(order), len(runs), *tables)

    def map(self, matrix: Matrix | None) -> native.Map:
        return (
            native.Map()
            if matrix is None
            else native.Map(self.sums(matrix), self.sums(matrix.T.tocsr()))
        )
