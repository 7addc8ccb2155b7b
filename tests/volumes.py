"""Gspaces on volumes, and a measure of a layer's error that uses the host's own matrices."""

import functools

import numpy as np
import pytest
import torch
from escnn import group, gspaces

from filtra_escnn._math.grid import tap_positions


def _turned(*quaternion):
    return group.o3_group().element((0, np.array(quaternion) / np.linalg.norm(quaternion)))


SPACES = {
    "C8": lambda: gspaces.rot2dOnR3(8),
    "C6 about x": lambda: gspaces.rot2dOnR3(6, _turned(0, 1, 0, 1)),
    "C4 askew": lambda: gspaces.rot2dOnR3(4, _turned(1, 2, 3, 9)),
    "D8": lambda: gspaces.dihedralOnR3(8),
    "cone 4": lambda: gspaces.conicalOnR3(4),
    "cylinder 8": lambda: gspaces.cylindricalOnR3(8),
    "inversion": gspaces.invOnR3,
    "octahedral": gspaces.octaOnR3,
    "whole cube": gspaces.fullOctaOnR3,
    "icosahedral": gspaces.icoOnR3,
    "SO(2)": gspaces.rot2dOnR3,
    "whole cylinder": gspaces.fullCylindricalOnR3,
    "SO(3)": gspaces.rot3dOnR3,
    "O(3)": gspaces.flipRot3dOnR3,
}
# escnn takes seconds to make the regular field of the other two.
QUICK = [name for name in SPACES if name not in ("whole cube", "icosahedral")]
# Those of a continuous group. A finite one has each of its own.
IRREPS = {
    "SO(2)": [(0,), (2,), (1,)],
    "whole cylinder": [((0,), (0, 0)), ((1,), (1, 1)), ((1,), (1, 0)), ((0,), (1, 1))],
    "SO(3)": [(0,), (2,), (1,)],
    "O(3)": [(0, 0), (0, 2), (1, 1), (0, 1), (1, 0)],
}


def marked(names):
    return [
        pytest.param(n, marks=[pytest.mark.slow] * (n in SPACES and n not in QUICK)) for n in names
    ]


@functools.cache
def mixed(name):
    """Irreps, a sum of two and, if the group is finite, a regular field in their midst."""
    space = SPACES[name]()
    ids = IRREPS.get(name) or sorted(irrep.id for irrep in space.irreps)
    first, *others = (space.irrep(*each) for each in ids[:3] + ids[3:][-2:])
    middle = [space.regular_repr] if name not in IRREPS else []
    return space.type(first, *middle, *others, others[-1] + first)


def elements(space):
    """Some on the grid, and some drawn at random."""
    whole = group.o3_group().grid("cube")[::5]
    on_grid = [g for g in map(space._restriction, whole) if g is not None]
    return on_grid + [space.fibergroup.sample() for _ in range(4)]


def wave_error(layer, g):
    """That of the response to plane waves, which turn exactly, like noise blurred by a voxel."""
    waves = np.random.default_rng(0).normal(size=(3, 200)) / np.sqrt(2)
    waves = waves[:, np.linalg.norm(waves, axis=0) < np.pi]
    kernel = layer.filter.detach().double().flatten(2).numpy()
    if "Transposed" in type(layer).__name__:
        kernel = kernel.swapaxes(0, 1)
    points = tap_positions(layer.kernel_size, 3)
    turns = np.eye(3), layer.space.basespace_action(g)
    plain, turned = (kernel @ np.exp(1j * points @ turn @ waves) for turn in turns)
    inner, outer = (fields.representation(g) for fields in (layer.in_type, layer.out_type))
    gap = np.einsum("oiw,ij->ojw", turned, inner) - np.tensordot(outer, plain, 1)
    return np.linalg.norm(gap) / np.linalg.norm(plain)


def with_gradients(layer, x):
    """The output, and the gradients of a fixed function of it."""
    x = x.to(layer.weights).requires_grad_()
    y = layer(layer.in_type(x)).tensor
    factors = torch.arange(y.numel()).sin().add(0.3).view(y.shape).to(y)  # No bias's sum cancels.
    return y, *torch.autograd.grad((y * factors).sum(), [x, *layer.parameters()])
