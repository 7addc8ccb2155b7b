"""What the pools share: tables of the places that each output reads, and a walk over the rows."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._jit import runtime
from .._jit.language import Floats, Int, Int32s, Ints, Record, Stored, Value, loop, where
from .._jit.program import Span, Step

BAND = 32  # The rows that are resampled together. A task has whole bands.


class Taps(NamedTuple):
    """A sparse matrix. Each tap adds the input at its source, times its factor, to its target."""

    inputs: int
    outputs: int
    sources: np.ndarray
    targets: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, inputs: int, sources: np.ndarray, factors: np.ndarray | float) -> "Taps":
        """From a row of sources for each output. Those outside the input are left out."""
        inside = (sources >= 0) & (sources < inputs)
        factors = np.broadcast_to(factors, sources.shape)[inside]
        return cls(inputs, len(sources), sources[inside], inside.nonzero()[0], factors)

    def transposed(self) -> "Taps":
        return Taps(self.outputs, self.inputs, self.targets, self.sources, self.factors)

    def by(self, inner: "Taps") -> "Taps":
        """Two axes as one."""
        return Taps(
            self.inputs * inner.inputs,
            self.outputs * inner.outputs,
            np.add.outer(self.sources * inner.inputs, inner.sources).ravel(),
            np.add.outer(self.targets * inner.outputs, inner.targets).ravel(),
            np.outer(self.factors, inner.factors).ravel(),
        )

    def stored(self, spacing: int) -> Stored:
        order = np.argsort(self.targets, kind="stable")
        counts = np.bincount(self.targets, minlength=self.outputs)
        # With a spare source at each end, even an output without taps has a first and a last.
        return StoredTaps.of(
            starts=np.concatenate([[1], counts]).cumsum(),
            sources=np.concatenate([[0], self.sources[order] * spacing, [0]]),
            factors=np.concatenate([[0], self.factors[order], [0]]),
        )


def windows(inputs: int, outputs: int, size: int, stride: int, padding: int, step: int = 1) -> Taps:
    """The mean of each."""
    sources = np.add.outer(np.arange(outputs) * stride - padding, np.arange(size) * step)
    return Taps.of(inputs, sources, 1 / size)


class StoredTaps(Record):
    starts: Int32s  # Each output's first tap.
    sources: Ints  # In floats. Those of one output ascend.
    factors: Floats


class Rows(Record):
    """The output's rows, numbered through the whole batch. A plane is one channel of one image."""

    down: StoredTaps  # From a plane's rows. Those of a volume run through all of its slices.
    height: Int  # The rows in a plane of the output.
    count: Int
    per_task: Int
    area: Int  # The floats in a plane of the input,
    total: Int  # and in all of them.
    in_width: Int
    out_width: Int

    def between(self, first: Value, end: Value) -> Iterator[tuple[Value, Value, Value, Value]]:
        """Each row's number, where its plane starts in the input, and the range of its taps."""
        height, area, starts = self.height, self.area, self.down.starts
        place = [first // height * area, first % height]
        for number in loop(first, end, carrying=place):
            plane, row = place
            yield number, plane, starts[row], starts[row + 1]
            is_last = (row + 1).equals(height)
            place[:] = where(is_last, plane + area, plane), where(is_last, 0, row + 1)


def over_rows(
    code: int, planes: int, axes: Sequence[Taps], widths: tuple[int, int], x: Span, y: Span
) -> Step:
    """A step whose job is `Rows`, from the taps along every axis but the last."""
    down = functools.reduce(Taps.by, axes)
    area, count = down.inputs * widths[0], planes * down.outputs
    operands = [x._replace(length=planes * area), y._replace(length=count * widths[1])]
    threads = runtime.threads_for(sum(span.length for span in operands))
    per_task = BAND * max(1, -(-count // (BAND * 4 * threads)))
    job = Rows.of(
        down=down.stored(widths[0]),
        height=down.outputs,
        count=count,
        per_task=per_task,
        area=area,
        total=planes * area,
        in_width=widths[0],
        out_width=widths[1],
    )
    return Step(code, job, -(-count // per_task), threads, operands)
