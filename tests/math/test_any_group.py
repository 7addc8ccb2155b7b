"""The group and the dimension are data: groups that are made by hand go through the same code."""

import itertools

import numpy as np
import pytest
import torch
from fourier_reference import assert_matches
from numpy.testing import assert_allclose
from reference_backend import Reference
from scipy.linalg import block_diag

from filtra_escnn._basis.expansion import Expansion, Recipe
from filtra_escnn._fourier.backends import BACKENDS
from filtra_escnn._fourier.plan import Plan
from filtra_escnn._fourier.problem import Problem
from filtra_escnn._math.fields import regular_kind, sort_fields
from filtra_escnn._math.grid import INTERPOLATIONS, tap_positions
from filtra_escnn._math.group import Group
from filtra_escnn._math.planar import rotation


def generated(name, generators, irreps, action):
    """The group of some matrices. Each irrep, and the action, is a function of those."""
    elements = [np.eye(len(generators[0]))]
    for element in elements:
        for new in (generator @ element for generator in generators):
            if not any(np.array_equal(new, known) for known in elements):
                elements.append(new)
    number = {(g + 0.0).tobytes(): n for n, g in enumerate(elements)}
    product = np.array([[number[(a @ b + 0.0).tobytes()] for b in elements] for a in elements])
    tables = {
        (0, k): np.array([np.atleast_2d(f(g)) for g in elements]) for k, f in enumerate(irreps)
    }
    return Group(name, np.array(list(map(action, elements))), product, [1, 2], tables)


def cube(action=lambda g: g):
    """Its irreps have the sizes 1, 1, 2, 3 and 3."""
    plane = np.array([[1, -1, 0] / np.sqrt(2), [1, 1, -2] / np.sqrt(6)])
    irreps = [lambda g: 1.0, lambda g: np.linalg.det(abs(g)), lambda g: plane @ abs(g) @ plane.T]
    irreps += [lambda g: g, lambda g: g * np.linalg.det(abs(g))]
    turns = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1.0]]), np.roll(np.eye(3), 1, 0)
    return generated("the cube's rotations", turns, irreps, action)


def quaternions(action):
    """Its irrep of size 4 commutes with three more matrices."""
    turn, mirror = np.array([[0, -1], [1, 0.0]]), np.diag([1, -1.0])
    i, j = np.kron(np.eye(2), turn), np.kron(turn, mirror)
    signs = [lambda g, q=q: np.trace(g @ q @ g.T @ q.T) / 4 for q in (np.eye(4), i, j, i @ j)]
    return generated("the quaternions", [i, j], [*signs, lambda g: g], action)


def skewed_quaternions(action):
    """The same in a basis where i, j and k do not permute the axes."""
    group, basis = quaternions(action), np.linalg.qr(np.vander([1.0, 2, 3, 4]))[0]
    irreps = {**group.irreps, (0, 4): basis.T @ group.irreps[0, 4] @ basis}
    return Group(group.name, group.matrices, group.product, group.generators, irreps)


def mixed_fields(group):
    regular = regular_kind(group).at(group, group.generators)
    irreps = [psi[group.generators] for psi in group.irreps.values()]
    two = np.array([np.kron(np.eye(2), g) for g in irreps[-1]])
    return [irreps[0], regular, irreps[-1], irreps[2], two]


def whole(group, fields):
    sides = [torch.from_numpy(group.represent(field)) for field in fields]
    return [torch.block_diag(*(side[g] for side in sides)) for g in range(group.order)]


@pytest.mark.parametrize("size", [2, 3])
def test_a_filter_of_three_dimensions_under_the_cubes_rotations(size):
    group = cube()
    fields, points = mixed_fields(group), tap_positions(size, 3)
    expansion = Expansion(Recipe(group, fields, fields, size, "filtra-full", "kriging"))
    weights = torch.empty(expansion.dimension, dtype=torch.float64)
    expansion.move(weights.device, weights.dtype)
    expansion.initialize(weights)
    kernel, characters = expansion.filter(weights), []
    assert kernel.norm() > 1
    for g, rho in zip(group.matrices, whole(group, fields), strict=True):
        moved = np.abs((points @ g.T)[:, None] - points).sum(axis=2).argmin(axis=1)
        assert_allclose(
            kernel[:, :, moved], torch.einsum("ab,bcq,dc->adq", rho, kernel, rho), atol=1e-12
        )
        characters.append(rho.trace() ** 2 * (moved == np.arange(len(moved))).sum())
    assert expansion.dimension == round(np.mean(characters)), "it spans every equivariant filter"
    assert_allclose(expansion.fit(kernel), weights, atol=1e-7)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest"])
def test_a_turn_about_the_depth_turns_each_plane_of_a_filter(interpolation):
    def transform(turn):
        taps = np.arange(4 ** len(turn))
        return INTERPOLATIONS[interpolation](4, taps, turn[None], taps)[0]

    planar = transform(rotation(0.4))
    assert_allclose(transform(block_diag(rotation(0.4), 1)), np.kron(np.eye(4), planar), atol=1e-12)


@pytest.mark.parametrize(
    "make, whole_filter",
    list(itertools.product([cube, quaternions, skewed_quaternions], [False, True])),
)
def test_the_cpu_kernel_takes_irreps_of_any_size(make, whole_filter):
    group = make(lambda g: np.eye(2))  # It moves the channels, and no pixel.
    fields = mixed_fields(group) if whole_filter else mixed_fields(group)[1:2] * 3
    side = sort_fields(group, fields)
    plan = Plan("", group, side, side, 1, 1, 1, whole_filter, "taps")
    expansion = Expansion(Recipe(group, fields, fields, 1, "filtra-full", "kriging"))
    kernel = expansion.filter(torch.randn(expansion.dimension))[..., None]
    rows = kernel if whole_filter else kernel[:: group.order]
    x, y = torch.randn(2, 3, plan.in_size, 4, 5)
    problem = Problem(plan, (1, 1), (0, 0), 3, (4, 5), (4, 5), False, x.dtype, x.device)
    kernels, reference = BACKENDS["cpu"].kernels(problem), Reference().kernels(problem)
    assert_matches(kernels.solve("y", x, rows), torch.conv2d(x, kernel))
    assert_matches(kernels.solve("x", y, rows), torch.conv_transpose2d(y, kernel))
    # The two may share the gradient differently among rows that determine each other.
    assert_matches(*((each.solve("rows", x, y) * rows).sum() for each in (kernels, reference)))
