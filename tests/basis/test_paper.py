"""The appendix's identities, and the layer against the paper's table."""

import numpy as np
import paper
import pytest
import torch
from numpy.testing import assert_allclose
from support import ESCNN

PHI = np.linspace(0, 6, 11)
CASES = [(n, k, i) for n in (4, 7, 8) for k in range(n // 2 + 1) for i in (1, 3)]


def smooth_filter(phi, seed=0):
    """A random function of the angle, read at the angles phi."""
    amplitudes, phases = np.random.default_rng(seed).normal(size=(2, 9, 1))

    def at(angle, mirrored):
        argument = angle - phi if mirrored else phi - angle
        return (amplitudes * np.cos(np.arange(9)[:, None] * argument + phases)).sum(axis=0)

    return at


def conjugated(left, kernel, right):
    return np.einsum("ab,bct,cd->adt", left, kernel, np.linalg.inv(right))


def moved(n, i, reflects):
    return (-PHI if reflects else PHI) + paper.thetas(n)[i]


@pytest.mark.parametrize("mirrored", [False, True], ids=["27", "28"])
@pytest.mark.parametrize("n,k,i", CASES)
def test_rotation_identity(n, k, i, mirrored):
    here, there = (
        paper.cyclic_irrep_kernel(smooth_filter(phi), n, k, mirrored)
        for phi in (PHI, moved(n, i, False))
    )
    expected = conjugated(paper.shift(n, i), here, paper.psi(n, 0, k, i, False))
    assert_allclose(there, expected, atol=1e-11)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("n,k,i", CASES)
def test_reflection_identity_30(n, k, i, mirrored):
    there = paper.cyclic_irrep_kernel(smooth_filter(moved(n, i, True)), n, k, mirrored)
    here = paper.cyclic_irrep_kernel(smooth_filter(PHI), n, k, not mirrored)
    for j in 0, 1:
        expected = conjugated(paper.reversed_shift(n, i), here, paper.psi(n, j, k, i, True))
        assert_allclose(there, (-1) ** j * expected, atol=1e-11)


@pytest.mark.parametrize(
    "j,reflects", [(0, False), (1, False), (0, True), (1, True)], ids=["29", "29", "31", "32"]
)
@pytest.mark.parametrize("n,k,i", CASES)
def test_dihedral_constraint(n, k, i, j, reflects):
    here, there = (
        paper.dihedral_irrep_kernel(smooth_filter(phi), n, j, k)
        for phi in (PHI, moved(n, i, reflects))
    )
    rho = paper.dihedral_regular(n, i, reflects)
    assert_allclose(there, conjugated(rho, here, paper.psi(n, j, k, i, reflects)), atol=1e-11)


@pytest.mark.parametrize("dihedral,reflects", [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("n", [4, 7, 8])
def test_regular_constraint_33(n, dihedral, reflects):
    here, there = (
        paper.regular_kernel([smooth_filter(phi, seed) for seed in range(n + 2)], n, dihedral)
        for phi in (PHI, moved(n, 3, reflects))
    )
    rho = paper.dihedral_regular(n, 3, reflects) if dihedral else paper.shift(n, 3)
    assert_allclose(there, conjugated(rho, here, rho), atol=1e-11)


GROUPS = [("C4", 0), ("C7", 0), ("C8", 0), ("D1", 0.3), ("D4", np.pi / 2), ("D8", 0.0), ("D3", 1.0)]


def kernel_of(in_field, out_field, space, size):
    layer = ESCNN.nn.R2Conv(
        space.type(in_field),
        space.type(out_field),
        size,
        basis="filtra",
        interpolation="bilinear",
        dtype=torch.float64,
    )
    return layer, layer.filter.detach().numpy()


def kept_taps(space, size):
    points = [(c - (size - 1) / 2, (size - 1) / 2 - r) for r, c in np.ndindex(size, size)]
    actions = [space.basespace_action(g) for g in space.fibergroup.elements]
    return np.array([all(np.abs(a @ p).max() <= size / 2 for a in actions) for p in points])


@pytest.mark.parametrize("size", [2, 3, 5])
@pytest.mark.parametrize("group,axis", GROUPS)
def test_regular_to_regular_is_the_papers_kernel(group, axis, size):
    space, n = ESCNN.space(group, axis), int(group[1:])
    layer, kernel = kernel_of(space.regular_repr, space.regular_repr, space, size)
    # In the identity's row, the cosine columns of the Fourier basis show each free filter.
    signs = [[1, 1], [1, -1]] if group[0] == "D" else [[1]]
    cosines = [np.kron(s, paper.beta(n, k)[:, 0]) for s in signs for k in range(n // 2 + 1)]
    filters = [paper.bilinear_filter(np.tensordot(c, kernel[0], 1), axis) for c in cosines]
    expected = paper.regular_kernel(filters, n, group[0] == "D") * kept_taps(space, size)
    assert_allclose(kernel.reshape(expected.shape), expected, atol=1e-12)
    assert layer.weights.numel() == len(filters) * kept_taps(space, size).sum()


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("group,axis", GROUPS)
def test_each_irrep_and_regular_is_the_papers_kernel(group, axis, transposed):
    space, n = ESCNN.space(group, axis), int(group[1:])
    for irrep in space.fibergroup.irreps():
        fields = (space.regular_repr, irrep) if transposed else (irrep, space.regular_repr)
        layer, kernel = kernel_of(*fields, space, 5)
        kernel = kernel.swapaxes(0, 1) if transposed else kernel
        at = paper.bilinear_filter(kernel[0, 0], axis)
        if group[0] == "C":
            expected = paper.cyclic_irrep_kernel(at, n, *irrep.id)
        else:
            j, k = irrep.id if n > 1 else (irrep.id[0], 0)
            expected = paper.dihedral_irrep_kernel(at, n, j if irrep.size == 1 else 0, k)
        assert_allclose(kernel.reshape(expected.shape), expected * kept_taps(space, 5), atol=1e-12)
        assert layer.weights.numel() == kept_taps(space, 5).sum()
