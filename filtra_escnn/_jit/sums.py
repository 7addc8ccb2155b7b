"""A matrix as a graph of sums, in which a pair that several rows share is added only once.

That finds the butterflies of a fast Fourier transform by itself. The same graph, with its edges
reversed, multiplies by the transpose.
"""

import functools
import heapq
import itertools
from collections import defaultdict

import numpy as np
from scipy.sparse import csr_array as Matrix

LONGEST = 2000  # With more additions than these, straight-line code takes too long to compile.
MOST_PAIRS = 40_000  # With more, so does the search.
MOST_FACTORS = 200  # With more different ones, little can be shared, and a table is quicker.
Node = dict[int, float]  # A sum: the factor of each earlier node in it.


class Sums:
    """Nodes are numbered from the inputs on, and the last ones are the outputs.

    A matrix that is too long has no `nodes`, and is applied from a table.
    """

    def __init__(self, matrix: Matrix, nodes: list[Node] | None = None) -> None:
        self.matrix, self.nodes = matrix, nodes
        self.outputs, self.inputs = matrix.shape

    @property
    def cost(self) -> int:
        """About as many instructions as it takes."""
        if self.nodes is None:
            return 2 * self.matrix.nnz
        return sum(max(len(node) - 1, 0) for node in self.nodes)

    @functools.cached_property
    def adjoint(self) -> "Sums":
        other = self._reversed()
        other.adjoint = self
        return other

    def _reversed(self) -> "Sums":
        if self.nodes is None:
            return Sums(Matrix(self.matrix.T))
        count = self.inputs + len(self.nodes)
        inner = range(self.inputs, count - self.outputs)
        order = [*range(inner.stop, count), *reversed(inner), *range(self.inputs)]
        renumbered = {old: new for new, old in enumerate(order)}
        nodes: list[Node] = [{} for _ in order]
        for user, node in enumerate(self.nodes, self.inputs):
            for source, factor in node.items():
                nodes[renumbered[source]][renumbered[user]] = factor
        return _graph(self.outputs, nodes[self.outputs :], self.inputs)


def factorised(matrix: np.ndarray | Matrix) -> tuple[np.ndarray, Sums]:
    """A number for each row, and the sums that those multiply. The caller carries the numbers on.

    Equal matrices get the same `Sums`, and so the same compiled code.
    """
    unscaled = Matrix(matrix, dtype=np.float64, copy=True)
    unscaled.sum_duplicates()
    rows = np.repeat(np.arange(unscaled.shape[0]), np.diff(unscaled.indptr))
    largest = np.zeros(unscaled.shape[0])
    np.maximum.at(largest, rows, np.abs(unscaled.data))
    unscaled.data = (unscaled.data / np.where(largest, largest, 1)[rows]).round(11)
    unscaled.data[np.abs(unscaled.data) < 1e-8] = 0
    unscaled.eliminate_zeros()
    parts = unscaled.data, unscaled.indices.astype(np.int64), unscaled.indptr.astype(np.int64)
    scales, sums = _factorised(unscaled.shape, *(part.tobytes() for part in parts))
    return scales * largest, sums


@functools.cache
def _factorised(
    shape: tuple[int, int], data: bytes, indices: bytes, starts: bytes
) -> tuple[np.ndarray, Sums]:
    parts = np.frombuffer(data), np.frombuffer(indices, np.int64), np.frombuffer(starts, np.int64)
    matrix = Matrix(tuple(part.copy() for part in parts), shape)
    lengths = np.diff(matrix.indptr)
    is_long = shape[0] > LONGEST or matrix.nnz > 3 * LONGEST
    if is_long or len(np.unique(np.abs(matrix.data).round(6))) > MOST_FACTORS:
        return np.ones(shape[0]), Sums(matrix)
    entries = zip(matrix.indices.tolist(), matrix.data.tolist(), strict=True)
    rows = [dict(itertools.islice(entries, length)) for length in lengths]
    shared = _share_pairs(rows, shape[1]) if lengths @ lengths <= 2 * MOST_PAIRS else []
    scales = [max(row.values(), key=abs, default=1.0) for row in rows]
    outputs = [
        {i: f / scale for i, f in row.items()} for row, scale in zip(rows, scales, strict=True)
    ]
    sums = _graph(shape[1], shared + outputs, shape[0])
    return (np.array(scales), sums) if sums.cost <= LONGEST else (np.ones(shape[0]), Sums(matrix))


def _share_pairs(rows: list[Node], inputs: int) -> list[Node]:
    """While two rows hold a multiple of the same a + r·b, make a node of the commonest one."""
    holders: dict[tuple[int, int, float], set[int]] = defaultdict(set)
    queue: list[tuple[int, bool, int, tuple[int, int, float]]] = []

    def pair(row: Node, a: int, b: int) -> tuple[int, int, float]:
        a, b = min(a, b), max(a, b)
        return a, b, round(row[b] / row[a], 6)

    def offer(key: tuple[int, int, float]) -> None:
        if (count := len(holders[key])) > 1:  # Ties go to plain sums, and then to far inputs.
            heapq.heappush(
                queue, (-count, abs(key[2]) != 1, (key[0] - key[1]) * (key[1] < inputs), key)
            )

    for number, row in enumerate(rows):
        for a, b in itertools.combinations(row, 2):
            holders[pair(row, a, b)].add(number)
    for key in holders:
        offer(key)
    nodes: list[Node] = []
    while queue:
        count, *_, key = heapq.heappop(queue)
        if -count != len(holders[key]):
            offer(key)
            continue
        (a, b, _), new, users = key, inputs + len(nodes), sorted(holders.pop(key))
        nodes.append({a: 1.0, b: rows[users[0]][b] / rows[users[0]][a]})
        fresh = set()
        for number in users:
            row = rows[number]
            others = [other for other in row if other not in (a, b)]
            row[new] = row[a]
            for other in others:
                holders[pair(row, a, other)].discard(number)
                holders[pair(row, b, other)].discard(number)
                holders[made := pair(row, other, new)].add(number)
                fresh.add(made)
            del row[a], row[b]
        for made in fresh:
            offer(made)
    return nodes


def _graph(inputs: int, nodes: list[Node], outputs: int) -> Sums:
    """Its matrix is read from the nodes, so a proof about the one holds for the other."""
    values = np.eye(inputs + len(nodes), inputs)
    for number, node in enumerate(nodes, inputs):
        for source, factor in node.items():
            values[number] += factor * values[source]
    return Sums(Matrix(values[len(values) - outputs :]), nodes)
