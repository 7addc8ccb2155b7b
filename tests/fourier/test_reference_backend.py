"""The back end that the others are compared with, against what it has to mean."""

import numpy as np
import pytest
import torch
from fourier_reference import Case
from reference_backend import Reference, dense_filter
from support import ESCNN, images, run
from torch.utils.flop_counter import FlopCounterMode

from filtra_escnn import which_algorithm
from filtra_escnn._fourier.backends import BACKENDS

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
    inputs, outputs = (side[0].channels.T for side in (plan.sources, plan.targets))
    assert torch.equal(dense_filter(case.rows, plan)[outputs[0]], case.rows)
    for h in range(order):
        actual = case.dense(act(h, case.x, inputs), case.rows)
        torch.testing.assert_close(actual, act(h, y, outputs))


@pytest.mark.parametrize("order", [4, 8])
def test_its_gradients_are_autograds(order):
    case = Case(order, stride=(2, 1), padding=(0, 2))
    expected = case.output_and_gradients(case.dense)[:3]
    torch.testing.assert_close(
        case.solved_by(Reference()), list(expected), check_dtype=False, rtol=1e-6, atol=1e-6
    )


def test_a_new_back_end_needs_only_its_row_in_the_table(monkeypatch):
    layer = ESCNN.layer("C8", dtype=torch.float64)
    x = images(layer, dtype=torch.float64).requires_grad_()

    def output_and_gradients():
        y = run(layer, x)
        return y, *torch.autograd.grad(y.square().sum(), [x, *layer.parameters()])

    expected = output_and_gradients()
    monkeypatch.setitem(BACKENDS, "cpu", Reference())  # Unlike the CPU's own, it takes float64.
    assert which_algorithm(layer, x) == ("dense", "the reference writes out the dense filter")
    layer.algorithm = "fourier"
    torch.testing.assert_close(output_and_gradients(), expected)
    with FlopCounterMode(display=False) as counter:
        torch.testing.assert_close(run(layer, x), expected[0])
    counted = counter.get_flop_counts()["Global"][torch.ops.filtra_escnn.fourier_conv2d]
    assert counted == 2 * layer.filter.numel() * 2 * 7 * 7
