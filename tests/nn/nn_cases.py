"""Each module of filtra_escnn.nn, on several mixes of fields and in every dimension."""

import functools

import escnn.group
import pytest
import torch
from support import E2CNN, ESCNN, vector

import filtra_escnn.nn as fnn


class Conditioned(fnn.Modulation):
    """Its scale and its shift come from an invariant of its input."""

    def forward(self, input):
        x = input.tensor
        energy = x.square().mean(list(range(1, x.ndim)))[:, None]
        return super().forward(input, energy * self.weight, (energy * self.weight).cos())


MODULES = {
    "GroupNorm": lambda fields: fnn.GroupNorm(fields, 2),
    "InstanceNorm": fnn.InstanceNorm,
    "LayerNorm": fnn.LayerNorm,
    "RMSNorm": fnn.RMSNorm,
    "RMSNorm-biased": lambda fields: fnn.RMSNorm(fields, bias=True),
    "Pointwise": lambda fields: fnn.Pointwise(fields, torch.nn.SiLU()),
    "Modulation": lambda fields: Conditioned(fields, layer_scale=1.0),
    "SelfAttention": lambda fields: fnn.SelfAttention(fields, 2),
}


def planar(host, group, kinds):
    space = host.space(group)
    makers = {
        "r": lambda: space.regular_repr,
        "s": lambda: space.trivial_repr,
        "q": lambda: space.quotient_repr(2),
        "v": lambda: vector(space) if group != "SO2" else space.irrep(1),
    }
    return host.nn.FieldType(space, [makers[kind]() for kind in kinds])


def irreps_of(space):
    return space.type(*space.fibergroup.irreps()[:3] * 2)


def product():
    group = escnn.group.direct_product(escnn.group.cyclic_group(2), escnn.group.cyclic_group(3))
    fields = [group.regular_representation, group.trivial_representation] * 2
    return ESCNN.gspaces.no_base_space(group).type(*fields)


def about_z():
    space = ESCNN.gspaces.rot2dOnR3(4)
    return space.type(*[space.regular_repr] * 2)


# Each has two halves of whole fields. The flag says that all its fields are permutation fields.
TYPES = {
    "regular": (lambda: planar(ESCNN, "C8", "rrrr"), True),
    "permuting": (lambda: planar(E2CNN, "C4", "rqqssqr"), True),
    "restricted": (lambda: planar(E2CNN, "D4", "rs" * 2).restrict((None, 4)), True),
    "mixed": (lambda: planar(E2CNN, "C4", "vvvssrv"), False),
    "alternating": (lambda: planar(ESCNN, "D4", "sv" * 4), False),
    "vectors": (lambda: planar(ESCNN, "SO2", "vv"), False),
    "volume": (about_z, True),
    "SO(3)": (lambda: irreps_of(ESCNN.gspaces.rot3dOnR3()), False),
    "point": (product, True),
}


@functools.cache
def type_called(name):
    return TYPES[name][0]()


def cases(*types):
    pairs = [(m, t) for t in types or TYPES for m in MODULES if TYPES[t][1] or m != "Pointwise"]
    return pytest.mark.parametrize("name,fields", pairs)


def build(name, fields):
    module = MODULES[name](type_called(fields))
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return module


def last(x):
    """In the channels-last format."""
    return x.movedim(1, -1).contiguous().movedim(-1, 1)
