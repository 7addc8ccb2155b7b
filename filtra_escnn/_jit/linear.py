"""Applying `Sums` to vectors in a kernel: as straight-line code, or in loops over a table."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from scipy.sparse import csr_array as Matrix

from .control import loop
from .pointers import Floats, Int32s, embedded
from .sums import Node, Sums
from .values import Value, Vector, multiply_add, zeros

Index = Value | int  # Straight-line code knows its numbers, and a loop finds them as it runs.
Read = Callable[[Index], Vector]
Write = Callable[[Index, Vector], None]
SHORT, TALLEST = 8, 8  # Longer rows than these are summed in a loop, so many at a time.


def evaluate(sums: Sums, read: Read) -> Read:
    """The outputs of a graph. Each node is written when it is first needed."""
    nodes = sums.nodes or []

    @functools.cache
    def value(node: int) -> Vector:
        return read(node) if node < sums.inputs else _sum(nodes[node - sums.inputs], value)

    return lambda row: value(sums.inputs + len(nodes) - sums.outputs + row)


def _sum(node: Node, value: Callable[[int], Vector]) -> Vector:
    total = None
    for source, factor in sorted(node.items(), key=lambda entry: abs(entry[1] - 1) > 1e-7):
        term = value(source)
        if total is None:
            total = term if abs(factor - 1) <= 1e-7 else term * factor
        elif abs(abs(factor) - 1) <= 1e-7:
            total = total + term if factor > 0 else total - term
        else:
            total = multiply_add(term, factor, total)
    return zeros() if total is None else total


def apply(sums: Sums, read: Read, write: Write) -> None:
    if sums.nodes is None:
        return _apply_table(sums.matrix, read, write)
    # Finishing with the early inputs first keeps few values in registers.
    output, last = evaluate(sums, read), _last_columns(sums.matrix)
    for row in np.argsort(last, kind="stable").tolist():
        write(row, output(row))


def apply_in_turn(chain: Sequence[Sums], read: Read, write: Write, work: Floats) -> None:
    """`work` has room for the outputs of all but the last."""
    first, *rest = chain
    if not rest:
        return apply(first, read, write)
    if all(sums.nodes is not None for sums in chain):
        return apply_in_turn(rest, evaluate(first, read), write, work)
    apply(first, read, writer(work))
    apply_in_turn(rest, reader(work), write, work.vector(first.outputs))


def reader(vectors: Floats) -> Read:
    return lambda index: vectors.vector(index).load()


def writer(vectors: Floats) -> Write:
    return lambda index, value: vectors.vector(index).store(value)


def _last_columns(matrix: Matrix) -> list[int]:
    return [matrix.indices[a:b].max(initial=0) for a, b in itertools.pairwise(matrix.indptr)]


def _apply_table(matrix: Matrix, read: Read, write: Write) -> None:
    """Rows that read nearly the same inputs are summed together, which shares the loads."""
    for (height, length), bunches in _bunches(matrix).items():
        columns = [held for _, held in bunches]
        factors = [_block(matrix, rows, held) for rows, held in bunches]
        targets = embedded(Int32s, np.array([rows for rows, _ in bunches]))
        starts = embedded(Int32s, np.cumsum([0, *map(len, columns)]))
        sources = embedded(Int32s, np.concatenate(columns))
        weights = embedded(Floats, np.concatenate(factors))
        for bunch in loop(0, len(bunches)):
            sums = [zeros()] * height
            entries = (
                loop(starts[bunch], starts[bunch + 1], carrying=sums)
                if length < 0
                else (bunch * length + i for i in range(length))
            )
            for entry in entries:
                term = read(sources[entry])
                for i in range(height):
                    sums[i] = multiply_add(term, weights[entry * height + i], sums[i])
            for i in range(height):
                write(targets[bunch * height + i], sums[i])


def _block(matrix: Matrix, rows: list[int], columns: np.ndarray) -> np.ndarray:
    """As [columns, rows]."""
    block = np.zeros((len(columns), len(rows)))
    for i, row in enumerate(rows):
        entries = slice(*matrix.indptr[row : row + 2])
        block[columns.searchsorted(matrix.indices[entries]), i] = matrix.data[entries]
    return block


def _bunches(matrix: Matrix) -> dict[tuple[int, int], list[tuple[list[int], np.ndarray]]]:
    """Some rows and their columns, by how many there are of each. -1 stands for many columns."""
    columns, found, long = np.split(matrix.indices, matrix.indptr[1:-1]), defaultdict(list), []
    for row, held in enumerate(columns):
        if len(held) <= SHORT:
            found[1, len(held)].append(([row], held))
        else:
            long.append(row)
    bunches: list[tuple[list[int], np.ndarray]] = []
    for row in sorted(long, key=lambda row: columns[row][::-1].tolist()):
        rows, held = bunches[-1] if bunches else ([], columns[row])
        union = np.union1d(held, columns[row])
        if 0 < len(rows) < TALLEST and len(union) <= 1.5 * len(columns[row]):
            bunches[-1] = [*rows, row], union
        else:
            bunches.append(([row], columns[row]))
    for rows, held in bunches:
        found[len(rows), -1].append((rows, held))
    return found
