"""A plan's programs as the C structs that the CPU kernel reads."""

import functools

import numpy as np
from scipy import sparse

from ..._native import native
from ..._native.structs import Structs
from ..plan import Plan
from .programs import Matrix, Program, programs_of


class _Tables(Structs):
    """`address` is valid for as long as this object lives."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        programs = programs_of(plan)
        inputs = [
            native.InputKind(
                *fields.channels.shape,
                *map(self.table, (fields.channels, terms)),
                *map(self._program, (on_images, on_filters)),
            )
            for fields, terms, on_images, on_filters in programs.inputs
        ]
        outputs = [
            native.OutputKind(
                *(*fields.channels.shape, self.table(fields.channels)),
                *(len(products), self.table(products), self.table(starts), self.map(collect)),
                *(
                    filter_rows.shape[1],
                    self.table(filter_rows),
                    self.table(weights.indptr),
                    self.entries(weights.indices, weights.data),
                ),
            )
            for fields, products, starts, collect, filter_rows, weights in programs.outputs
        ]
        self.address = self.keep(
            native.Tables(
                *(plan.taps, plan.groups, plan.in_size, plan.out_size),
                *(
                    plan.rows_shape[0] // plan.groups,
                    len(programs.rows),
                    self.table(programs.rows),
                ),
                *(len(inputs), len(outputs)),
                self.keep((native.InputKind * len(inputs))(*inputs)),
                self.keep((native.OutputKind * len(outputs))(*outputs)),
            )
        )

    def _program(self, program: Program) -> native.Program:
        struct = native.Program(
            mix=self.map(program.mix),
            modes=self.map(program.modes),
            coupling=self.map(program.coupling),
            is_direct=program.coupling is None,
        )
        if program.coupling is not None and (sums := program.sums) is not None:
            is_sum, is_part = (abs(sums).sum(axis=axis) > 0 for axis in (1, 0))
            struct.coupling.forward = self.sums(program.coupling, np.flatnonzero(~is_sum))
            struct.sums.forward = self.sums(sums, np.flatnonzero(is_sum))
            gradient = Matrix(sums.T + sparse.eye(len(is_sum)))
            struct.sums.backward = self.sums(gradient, np.flatnonzero(is_part))
        for kind, records in program.butterflies.items():
            struct.taps[kind] = native.Butterflies(len(records), self.table(records))
        return struct


tables_of = functools.lru_cache(maxsize=1024)(_Tables)
