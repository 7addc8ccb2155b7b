"""A plan's programs as the C structs that the CPU kernel reads."""

import ctypes
import functools

import numpy as np
from numpy.typing import ArrayLike

from . import native
from .plan import Plan
from .programs import Matrix, Program, programs_of

ENTRY = np.dtype([("source", np.int32), ("factor", np.float32)])


class Tables:
    """`address` is valid for as long as this object lives."""

    def __init__(self, plan: Plan) -> None:
        self._kept: list[object] = []
        programs = programs_of(plan)
        inputs = [
            native.InputKind(
                *fields.channels.shape,
                *map(self._table, (fields.channels, terms)),
                *map(self._program, (on_images, on_filters)),
            )
            for fields, terms, on_images, on_filters in programs.inputs
        ]
        outputs = [
            native.OutputKind(
                *(*fields.channels.shape, self._table(fields.channels)),
                *(len(products), self._table(products), self._table(starts), self._map(collect)),
                *(
                    filter_rows.shape[1],
                    self._table(filter_rows),
                    self._table(weights.indptr),
                    self._entries(weights),
                ),
            )
            for fields, products, starts, collect, filter_rows, weights in programs.outputs
        ]
        self.address = self._keep(
            native.Plan(
                *(plan.kernel_size, plan.dilation, plan.groups, plan.in_size, plan.out_size),
                *(
                    plan.rows_shape[0] // plan.groups,
                    len(programs.rows),
                    self._table(programs.rows),
                ),
                *(len(inputs), len(outputs)),
                self._keep((native.InputKind * len(inputs))(*inputs)),
                self._keep((native.OutputKind * len(outputs))(*outputs)),
            )
        )

    def _keep(self, value: ctypes.Structure | ctypes.Array) -> int:
        self._kept.append(value)
        return ctypes.addressof(value)

    def _table(self, values: ArrayLike, dtype: np.dtype | type = np.int32) -> int:
        array = np.ascontiguousarray(values, dtype=dtype)
        self._kept.append(array)
        return array.ctypes.data

    def _entries(self, matrix: Matrix) -> int:
        entries = np.empty(matrix.nnz, ENTRY)
        entries["source"], entries["factor"] = matrix.indices, matrix.data
        return self._table(entries, ENTRY)

    def _sums(self, matrix: Matrix) -> native.Sums:
        lengths = np.diff(matrix.indptr)
        order = np.argsort(lengths, kind="stable")
        runs = np.stack(np.unique(lengths, return_counts=True)[::-1], axis=1)
        tables = self._table(runs), self._table(order), self._entries(matrix[order])
        return native.Sums(len(order), len(runs), *tables)

    def _map(self, matrix: Matrix | None) -> native.Map:
        return (
            native.Map()
            if matrix is None
            else native.Map(self._sums(matrix), self._sums(matrix.T.tocsr()))
        )

    def _program(self, program: Program) -> native.Program:
        struct = native.Program(
            mix=self._map(program.mix),
            modes=self._map(program.modes),
            coupling=self._map(program.coupling),
            is_direct=program.coupling is None,
        )
        for kind, records in program.butterflies.items():
            struct.taps[kind] = native.Butterflies(len(records), self._table(records))
        return struct


tables_of = functools.lru_cache(maxsize=1024)(Tables)
