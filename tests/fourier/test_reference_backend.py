"""The back end that the others are compared with, against what it has to mean."""

import numpy as np
import pytest
import torch
from fourier_reference import Case

from filtra_escnn._fourier.reference import Reference, dense_filter

TURN, FLIP = np.array([[0, -1], [1, 0]]), np.diag([1, -1])
MATRICES = [np.linalg.matrix_power(TURN, r) @ f for f in (np.eye(2), FLIP) for r in range(4)]


def act(h, images, table):
    """Moves the pixels by element h, and channel [g, m] to [h g, m]."""
    moved = torch.empty_like(images)
    for g, channels in enumerate(table):
        hg = [np.array_equal(MATRICES[h] @ MATRICES[g], m) for m in MATRICES].index(True)
        moved[:, table[hg]] = images[:, channels]
    return (moved.flip(2) if h >= 4 else moved).rot90(h % 4, (2, 3))


@pytest.mark.parametrize("order, kernel_size", [(4, 3), (8, 2), (8, 3)])
def test_the_dense_filter_is_equivariant_and_has_the_given_rows(order, kernel_size):
    case = Case(order, kernel_size=kernel_size)
    plan, y = case.plan, case.dense(case.x, case.rows)
    assert torch.equal(dense_filter(case.rows, plan)[plan.out_channels[0]], case.rows)
    for h in range(order):
        actual = case.dense(act(h, case.x, plan.in_channels), case.rows)
        torch.testing.assert_close(actual, act(h, y, plan.out_channels))


@pytest.mark.parametrize("order", [4, 8])
def test_its_gradients_are_autograds(order):
    case = Case(order, stride=(2, 1), padding=(0, 2))
    expected = case.output_and_gradients(case.dense)[:3]
    torch.testing.assert_close(
        case.solved_by(Reference()), list(expected), check_dtype=False, rtol=1e-6, atol=1e-6
    )
