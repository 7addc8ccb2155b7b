"""The files in tests/format_* are a promise: never write them again."""

import itertools
import math
import pickle
import pickletools

import escnn.group
import pytest
import torch
from safetensors.torch import load_file
from support import ESCNN, PIXEL_BASES, ROOT, on_a_point, python, run, vector
from torch.testing import assert_close

import filtra_escnn

FORMAT_1, FORMAT_2 = ROOT / "tests" / "format_1", ROOT / "tests" / "format_2"


def stored_model(host, group, basis, interpolation=None, axis=math.pi / 2):
    """Every kind of block, with fields out of order, a restriction, groups and a transpose."""
    nn, space = host.nn, host.space(group, axis)
    cyclic = group[0] == "C"
    quotient = space.quotient_repr(2 if cyclic else (0, 1))
    fields = [space.regular_repr, space.trivial_repr, vector(space), quotient, space.regular_repr]
    mixed, regular = nn.FieldType(space, fields), host.regular(space, 2)
    subgroup = int(group[1:]) // 2 if cyclic else (0, 2)
    narrow = regular.restrict(subgroup)
    with filtra_escnn.use_basis(basis, interpolation=interpolation):
        return nn.SequentialModule(
            nn.R2Conv(mixed, mixed, 5, padding=2),
            nn.R2Conv(mixed, regular, 2),
            nn.R2ConvTransposed(regular, regular, 2, groups=2),
            nn.RestrictionModule(regular, subgroup),
            nn.R2Conv(narrow, narrow, 1),
        ).double()


def irrep_model(host, group, axis):
    space = host.space(group, axis)
    kinds = [host.frequencies(space, *some) for some in ([0, 1], [2, 0, 1, 3], [1, 0], [0, 2])]
    if group == "O2":
        kinds[1] += host.nn.FieldType(space, [space.irrep(1, 0)])
    with filtra_escnn.use_basis("filtra-smooth"):
        ends = zip(itertools.pairwise(kinds), (3, 7, 4), strict=True)
        layers = (host.nn.R2Conv(a, b, size, padding=size // 2) for (a, b), size in ends)
        return host.nn.SequentialModule(*layers).double()


def linear_model(host):
    fields = on_a_point(escnn.group.dihedral_group(4))
    with filtra_escnn.use_basis("filtra-smooth"):
        return host.nn.Linear(fields, fields).double()


def require_outputs(model, file, atol=1e-8, load=torch.nn.Module.load_state_dict):
    stored = load_file(file)
    x, y = stored.pop("input"), stored.pop("output")
    load(model, stored)
    assert_close(run(model, x.to(y)), y, rtol=0, atol=atol)
    return stored


FORMAT_1_CASES = [
    *itertools.product(["C8", "D4"], PIXEL_BASES, ["kriging"]),
    *itertools.product(["C8"], ["filtra"], ["bilinear", "bicubic", "nearest"]),
]
FORMAT_2_CASES = {
    "C8_filtra-smooth": (stored_model, "C8", "filtra-smooth"),
    "C6_filtra-smooth": (stored_model, "C6", "filtra-smooth"),
    "D8_filtra-smooth": (stored_model, "D8", "filtra-smooth"),
    "D4_tilted_filtra-smooth": (stored_model, "D4", "filtra-smooth", None, 0.3),
    "D4_filtra-full": (stored_model, "D4", "filtra-full"),
    "O2_filtra-smooth": (irrep_model, "O2", math.pi / 2),
    "SO2_filtra-smooth": (irrep_model, "SO2", None),
}


@pytest.mark.parametrize("case", FORMAT_1_CASES, ids="_".join)
def test_format_1_gives_its_stored_outputs(host, case):
    require_outputs(stored_model(host, *case), FORMAT_1 / f"{'_'.join(case)}.safetensors")


def test_a_linear_layer_that_format_1_left_harmonic_loads_as_saved():
    group = escnn.group.dihedral_group(4)
    fields = escnn.gspaces.no_base_space(group).type(
        group.regular_representation, group.irrep(1, 1), group.trivial_representation
    )
    with filtra_escnn.use_basis("filtra-full"):
        layers = (ESCNN.nn.Linear(fields, fields, bias) for bias in (True, False))
        model = ESCNN.nn.SequentialModule(*layers)
    file = FORMAT_1 / "linear_under_use_basis.safetensors"
    with pytest.raises(RuntimeError, match="load_as_saved"):
        require_outputs(model, file)
    require_outputs(model, file, 2e-6, filtra_escnn.load_as_saved)


@pytest.mark.parametrize("name", FORMAT_2_CASES)
def test_format_2_gives_its_stored_outputs_and_is_written_as_before(host, name):
    build, *arguments = FORMAT_2_CASES[name]
    model = build(host, *arguments)
    stored = require_outputs(model, FORMAT_2 / f"{name}.safetensors")
    assert_close(model.state_dict(), stored, rtol=0, atol=0, check_dtype=False)


def test_a_linear_layer_in_format_2():
    require_outputs(linear_model(ESCNN), FORMAT_2 / "D4_linear.safetensors")


def test_pickles_open_with_no_import_and_give_their_stored_outputs():
    files = sorted(map(str, FORMAT_1.parent.glob("format_[123]/*.pt")))
    for export in FORMAT_2.glob("fast_export*.pt"):  # They have their own tests.
        files.remove(str(export))
    script = """
import copy, sys, torch
for file in sys.argv[1:]:
    model, x, y = torch.load(file, weights_only=False)
    if hasattr(model, "in_type"):
        x = sys.modules[type(model.in_type).__module__.partition(".")[0]].nn.GeometricTensor(
            x, model.in_type
        )
    for twin in model, copy.deepcopy(model):
        output = getattr(twin(x), "tensor", twin(x))
        atol = 1e-8 if y.dtype == torch.float64 else 1e-5
        torch.testing.assert_close(output, y, rtol=0, atol=atol, msg=lambda text: file + text)
    print(file)
"""
    lines = python("-c", script, *files).splitlines()  # escnn prints some of its own.
    assert len(files) == 14 and [line for line in lines if line.endswith(".pt")] == files


def test_a_harmonic_layer_from_format_1_has_no_traps(host):
    layer, x, _ = torch.load(FORMAT_1 / f"auto_{host.name}.pt", weights_only=False)
    layer.eval().weights.data.zero_()
    assert not run(layer, x).std(dim=(2, 3)).any()


def whole_model(host):
    nn, model = host.nn, stored_model(host, "C8", "filtra-smooth")
    fields = model.out_type
    return nn.SequentialModule(
        model,
        nn.InnerBatchNorm(fields),
        nn.ReLU(fields),
        nn.R2Conv(fields, fields, 3, padding=1, basis="filtra"),
        nn.PointwiseMaxPool(fields, 3, 2, 1),
        nn.GroupPooling(fields),
    ).double()


def test_a_pickle_names_only_what_will_never_move(host):
    model = whole_model(host).eval()
    harmonic = host.layer(basis="harmonic", algorithm="auto")
    with torch.no_grad():  # So that every cache is full.
        run(model, torch.ones(1, model.in_type.size, 5, 5, dtype=torch.float64))
        run(harmonic.eval(), torch.ones(1, 11, 3, 3))
    own = filtra_escnn.R2ConvTransposed(ESCNN.mixed(), ESCNN.mixed(), 3)
    with filtra_escnn.use_basis("filtra"):
        default = filtra_escnn.R2Conv(ESCNN.mixed(), ESCNN.mixed(), 3)
    data = pickle.dumps([model, harmonic, own, default, linear_model(ESCNN)], protocol=2)
    names = {name for opcode, name, _ in pickletools.genops(data) if opcode.name == "GLOBAL"}
    assert {name for name in names if "filtra" in name} == {
        *(f"filtra_escnn {n}" for n in ("FiltraBasisExpansion", "R2Conv", "R2ConvTransposed")),
        *(f"filtra_escnn._pickled {name}" for name in ("irrep", "representation")),
    }
