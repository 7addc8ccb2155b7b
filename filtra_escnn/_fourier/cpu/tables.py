"""A plan's programs as the C structs that the CPU kernel reads."""

import functools
from collections.abc import Iterator

import numpy as np

from ..._native import native
from ..._native.structs import Structs
from ..plan import Plan
from .programs import Matrix, Program, programs_of

STAGE_TILES = 100  # About this many modes are made and coupled at a time, which fit in L1.


class _Tables(Structs):
    """`address` is valid for as long as this object lives."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        programs = programs_of(plan)
        inputs = [
            native.InputKind(
                *fields.channels.shape,
                *map(self.table, (fields.channels, terms)),
                *(self._program(each, fields.kind.size) for each in (on_images, on_filters)),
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

    def _program(self, program: Program, channels: int) -> native.Program:
        struct = native.Program(mix=self.map(program.mix), modes=self.map(program.modes))
        if (coupling := program.coupling) is not None:
            stages = [
                native.Stage(count, (self.sums(part, rows), self.sums(part.T.tocsr())))
                for count, part, rows in _stages(coupling, channels)
            ]
            struct.stage_count = len(stages)
            struct.stages = self.keep((native.Stage * len(stages))(*stages))
        for kind, records in program.butterflies.items():
            struct.taps[kind] = native.Butterflies(len(records), self.table(records))
        return struct


def _stages(coupling: Matrix, channels: int) -> Iterator[tuple[int, Matrix, np.ndarray]]:
    """Runs of channels that share no term: how many, their columns, and the rows that they make."""
    width, entries = coupling.shape[1] // channels, coupling.tocoo()
    highest = np.zeros(coupling.shape[0], dtype=np.int64)
    np.maximum.at(highest, entries.row, entries.col // max(width, 1))
    reach = np.arange(channels)
    np.maximum.at(reach, entries.col // max(width, 1), highest[entries.row])
    start = 0
    for end in np.flatnonzero(np.maximum.accumulate(reach) == np.arange(channels)).tolist():
        if (end + 1 - start) * width >= STAGE_TILES or end + 1 == channels:
            rows = np.flatnonzero((start <= highest) & (highest <= end))
            yield end + 1 - start, coupling[:, start * width : (end + 1) * width], rows
            start = end + 1


tables_of = functools.lru_cache(maxsize=1024)(_Tables)
