"""Gspaces, field types and checks that the tests share. The checks use the hosts' own matrices."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile

import e2cnn.gspaces
import e2cnn.nn
import escnn.group
import escnn.gspaces
import escnn.nn
import numpy as np
import torch
from hypothesis import strategies as st

import filtra_escnn
from filtra_escnn._math import bases
from filtra_escnn._math.waves import PlaneWaves, pixel_positions

ROOT = Path(__file__).parent.parent
FILTRA_BASES = list(bases.FILTRA_BASES)
PIXEL_BASES = [name for name in FILTRA_BASES if bases.FILTRA_BASES[name].takes_interpolation]
GROUPS = [f"C{n}" for n in (1, 2, 3, 4, 6, 7, 8, 9, 12)] + [f"D{n}" for n in (1, 2, 3, 4, 7, 8)]
INTERPOLATIONS = ["kriging", "bilinear", "bicubic", "nearest"]


class Host:
    def __init__(self, package, makers):
        self.name, self.nn, self.gspaces = package.__name__, package.nn, package.gspaces
        self.rotations, self.dihedral, self.mirror, self.trivial = (
            getattr(package.gspaces, maker) for maker in makers
        )

    def space(self, name, axis=np.pi / 2):
        if name == "SO2":
            return self.rotations(-1, maximum_frequency=6)
        if name == "O2":
            return self.dihedral(-1, maximum_frequency=6, axis=axis)
        order = int(name[1:])
        if name[0] == "C":
            return self.rotations(order) if order > 1 else self.trivial()
        return self.dihedral(order, axis=axis) if order > 1 else self.mirror(axis=axis)

    def regular(self, space, count):
        return self.nn.FieldType(space, [space.regular_repr] * count)

    def scalars(self, space, count=1):
        return self.nn.FieldType(space, [space.trivial_repr] * count)

    def mixed(self, group="C4"):
        """Two regular fields, a scalar and a vector, with the regular ones apart."""
        space = self.space(group)
        fields = [space.regular_repr, space.trivial_repr, vector(space), space.regular_repr]
        return self.nn.FieldType(space, fields)

    def frequencies(self, space, *frequencies):
        """One irrep for each frequency."""
        mirrors = space.fibergroup.name[0] in "DO"
        irreps = [space.irrep(min(k, 1), k) if mirrors else space.irrep(k) for k in frequencies]
        return self.nn.FieldType(space, irreps)

    def layer(self, group="C4", basis="filtra", **options):
        fields = self.mixed(group)
        options = {"padding": 1, "basis": basis, **options}
        return with_random_bias(self.nn.R2Conv(fields, fields, 3, **options))


ESCNN = Host(escnn, ["rot2dOnR2", "flipRot2dOnR2", "flip2dOnR2", "trivialOnR2"])
E2CNN = Host(e2cnn, ["Rot2dOnR2", "FlipRot2dOnR2", "Flip2dOnR2", "TrivialOnR2"])
HOSTS = {"escnn": ESCNN, "e2cnn": E2CNN}


def vector(space):
    return space.irrep(1) if space.fibergroup.name[0] == "C" else space.irrep(1, 1)


def on_a_point(group):
    """Mixed fields for escnn's `Linear`."""
    if group.order() > 0:
        fields = [group.regular_representation, *group.irreps()[::-1], group.regular_representation]
    else:
        fields = [group.bl_regular_representation(2), *group.irreps()[3::-1]]
    return escnn.gspaces.no_base_space(group).type(*fields)


def with_random_bias(layer):
    if layer.bias is not None:
        torch.nn.init.normal_(layer.bias)
    return layer


def run(module, tensor):
    host = ESCNN if isinstance(module.in_type, escnn.nn.FieldType) else E2CNN
    return module(host.nn.GeometricTensor(tensor, module.in_type)).tensor


def images(module, size=7, batch=2, **options):
    sides = [size] * module.in_type.gspace.dimensionality
    return torch.randn(batch, module.in_type.size, *sides, **options)


def smooth_images(channels, size, batch=2, sigma=2.0, seed=0):
    waves = PlaneWaves(batch, channels, sigma, seed)
    return torch.from_numpy(waves.sample(pixel_positions(size, size))).float()


def relative_gap(actual, expected):
    return float((actual - expected).detach().norm() / expected.detach().norm())


def grid_error(layer, size=9):
    """The largest error of an escnn layer under the grid's symmetries, by the definition."""
    x = images(layer, size, dtype=torch.float64)
    y = run(layer, x)
    worst = 0.0
    for g in layer.space.fibergroup.elements:
        matrix = layer.space.basespace_action(g)
        if np.allclose(matrix, np.round(matrix), atol=1e-9):
            turned = run(layer, act(layer.in_type, g, x))
            worst = np.maximum(worst, relative_gap(turned, act(layer.out_type, g, y)))
    return worst


def act(field_type, g, x):
    size = x.shape[-1]
    inverse = np.round(field_type.gspace.basespace_action(~g))
    row, column = np.indices((size, size))
    middle = (size - 1) / 2
    from_x, from_y = np.tensordot(inverse, [column - middle, middle - row], 1)
    moved = x[..., np.round(middle - from_y).astype(int), np.round(from_x + middle).astype(int)]
    return field_type.transform_fibers(moved, g)


@functools.cache
def fork_server():
    command = sys.executable, ROOT / "tests/fork_server.py"
    environment = {**os.environ, "PYTHONPATH": "", "OMP_NUM_THREADS": "1"}
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    return subprocess.Popen(command, env=environment, text=True, bufsize=1, **pipes)


def python(*arguments, cwd=ROOT, fresh=False, **variables):
    """What a new process prints. Unless it is `fresh`, it starts with torch already imported."""
    arguments, path = list(map(str, arguments)), os.pathsep.join(map(str, [ROOT, ROOT / "tests"]))
    environment = {**os.environ, "PYTHONPATH": path, "OMP_NUM_THREADS": "1", **variables}
    with NamedTemporaryFile("r") as out, NamedTemporaryFile("r") as errors:
        if fresh or "PYTHONHASHSEED" in variables or sys.platform != "linux":
            command = sys.executable, *arguments
            status = subprocess.call(command, cwd=cwd, env=environment, stdout=out, stderr=errors)
        else:
            request = arguments, str(cwd), environment, [os.devnull, out.name, errors.name]
            print(json.dumps(request), file=fork_server().stdin)
            status = int(fork_server().stdout.readline())
        out.seek(0), errors.seek(0)  # Windows cannot open them a second time.
        printed = out.read()
        assert status == 0, printed + errors.read()
    return printed


@st.composite
def spaces(draw):
    name = draw(st.sampled_from(GROUPS))
    return ESCNN.space(name, draw(st.sampled_from([np.pi / 2, 0.0, np.pi / 4, np.pi / 3])))


@st.composite
def field_types(draw, space):
    group = space.fibergroup
    irreps = group.irreps()
    choices = [space.regular_repr] * 3 + irreps
    choices.append(escnn.group.directsum([irreps[-1], irreps[0], irreps[-1]], name="sum"))
    if group.name[0] == "D":
        choices += [space.quotient_repr((0, 1)), space.quotient_repr((None, group.rotation_order))]
    elif group.order() % 2 == 0:
        choices.append(space.quotient_repr(2))
    return space.type(*draw(st.lists(st.sampled_from(choices), min_size=1, max_size=3)))


@st.composite
def layers(draw, sizes=(1, 2, 3, 4, 5, 6), bases=FILTRA_BASES):
    space = draw(spaces())
    in_type, out_type = draw(field_types(space)), draw(field_types(space))
    options = {
        "kernel_size": draw(st.sampled_from(sizes)),
        "basis": draw(st.sampled_from(bases)),
        "dtype": torch.float64,
    }
    if options["basis"] in PIXEL_BASES:
        options["interpolation"] = draw(st.sampled_from(INTERPOLATIONS))
    cls = draw(st.sampled_from([escnn.nn.R2Conv, escnn.nn.R2ConvTransposed]))
    torch.manual_seed(0)
    try:
        return cls(in_type, out_type, **options)
    except ValueError as error:
        assert "no equivariant filter" in str(error)
        return cls(in_type, out_type + space.type(space.regular_repr), **options)


class Plain(torch.nn.Module):
    """A layer on plain tensors."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return run(self.layer, x)


def assert_exports_and_compiles(model, x):
    """Of a `Plain` layer."""
    torch.compiler.reset()
    for twin in (
        model.layer.export(),
        filtra_escnn.export(model.layer),
        filtra_escnn.export(model, x),
        torch.compile(model, fullgraph=True, backend="eager"),
    ):
        torch.testing.assert_close(twin(x), model(x))
