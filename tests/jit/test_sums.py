"""Graphs of sums against their matrices, in numpy and as compiled code."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import hadamard

from filtra_escnn._jit import runtime
from filtra_escnn._jit.language import Floats, Int, Record, kernel
from filtra_escnn._jit.linear import apply, reader, writer
from filtra_escnn._jit.program import Program, Span, Step
from filtra_escnn._jit.sums import Matrix, Sums, factorised
from filtra_escnn._math.fields import regular_kind
from filtra_escnn._math.planar import planar_group

CHECKED = runtime.TARGET._replace(checked=True)


class Job(Record):
    unused: Int


@kernel
def multiply(job: Job, task: Int, scratch: Floats, x: Floats, y: Floats, *, sums: Sums) -> None:
    apply(sums, reader(x), writer(y))


def compiled(sums, x, missing=0):
    y = torch.full((sums.outputs, CHECKED.lanes), torch.nan)
    operands = [Span(0, x.numel() - missing), Span(1, y.numel())]
    step = Step(multiply.compile(CHECKED, sums=sums), Job.of(unused=0), 1, 1, operands)
    Program(CHECKED, [step], 2)(x, y)
    return y.numpy()


@settings(max_examples=15)
@given(st.integers(1, 24), st.integers(1, 24), st.integers(0, 99), st.sampled_from([0.2, 0.9]))
def test_a_graph_a_table_and_their_adjoints(rows, columns, seed, density):
    random = np.random.default_rng(seed)
    matrix = random.choice([1, -1, 0.5, np.sqrt(2)], (rows, columns))
    matrix *= (random.random(matrix.shape) < density) * random.normal(size=(rows, 1))
    scales, graph = factorised(matrix)
    assert_allclose(scales[:, None] * graph.matrix.toarray(), matrix, atol=1e-9)
    assert_allclose(graph.adjoint.matrix.toarray(), graph.matrix.toarray().T, atol=1e-12)
    assert graph.cost <= np.maximum(np.count_nonzero(matrix, axis=1) - 1, 0).sum()
    for sums in graph, graph.adjoint, Sums(Matrix(matrix)), Sums(Matrix(matrix)).adjoint:
        x = torch.randn(sums.inputs, CHECKED.lanes)
        assert_allclose(compiled(sums, x), sums.matrix @ x.numpy(), atol=1e-4)


def test_it_finds_the_fast_transforms():
    c8 = planar_group(8, None)
    fourier = np.concatenate([copy.rows for copy in regular_kind(c8).split(c8)])
    assert factorised(fourier)[1].cost == 20
    assert factorised(hadamard(16))[1].cost == factorised(hadamard(16))[1].adjoint.cost == 16 * 4


def test_equal_matrices_share_their_graph_whatever_their_rows_scales():
    assert factorised(hadamard(4))[1] is factorised(hadamard(4) * [[1], [2], [3], [0.1]])[1]


def test_checked_code_catches_a_load_that_is_one_float_too_long():
    sums = factorised(hadamard(2))[1]
    with pytest.raises(IndexError, match="outside a buffer"):
        compiled(sums, torch.ones(2, CHECKED.lanes), missing=1)
    assert compiled(sums, torch.ones(2, CHECKED.lanes))[:, 0].tolist() == [2, 0]
