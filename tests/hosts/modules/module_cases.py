"""Every module of the hosts but the convolutions, on fields in several arrangements."""

import contextlib
import copy
import inspect
import re
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from support import E2CNN, ESCNN, vector

# Each digit picks one of a module's three kinds of field, which have different sizes.
ARRANGEMENTS = {"uniform": "000", "mixed": "00211", "interleaved": "011202"}


class BeyondThePlane:
    """escnn as one more host, with the same groups on another base space and its modules there."""

    def __init__(self, name, move, lacks, **modules):
        self.name, self.move, self.lacks = name, move, lacks
        renamed = {planar: getattr(ESCNN.nn, own) for planar, own in modules.items()}
        self.nn = SimpleNamespace(**vars(ESCNN.nn) | renamed)

    def space(self, name):
        return self.move(name[0] == "D", int(name[1:]))


VOLUMES = BeyondThePlane(
    "volumes",
    lambda mirror, n: (ESCNN.gspaces.conicalOnR3 if mirror else ESCNN.gspaces.rot2dOnR3)(n),
    "NormMaxPool|VectorField|Disentangle",
    IIDBatchNorm2d="IIDBatchNorm3d",
    R2Upsampling="R3Upsampling",
    **{name: f"{name}3D" for name in dir(ESCNN.nn) if hasattr(ESCNN.nn, f"{name}3D")},
)
POINTS = BeyondThePlane(
    "points",
    lambda mirror, n: ESCNN.gspaces.no_base_space(ESCNN.space("CD"[mirror] + str(n)).fibergroup),
    "Pointwise.*Pool|NormMaxPool|Upsampling|VectorField|left alone$",
    IIDBatchNorm2d="IIDBatchNorm1d",
)


def permuting(host):
    space = host.space("C8")
    return space, [space.regular_repr, space.trivial_repr, space.quotient_repr(2)]


def general(host):
    space = host.space("D4")
    return space, [vector(space), space.regular_repr, space.trivial_repr]


def without_scalars(host):
    space = host.space("D4")
    return space, [vector(space), space.irrep(1, 0), space.irrep(0, 2)]


def signed(host):
    space = host.space("C4")
    return space, [space.irrep(2), space.trivial_repr, space.irrep(2)]


def regular(host):
    space = host.space("C8")
    return space, [space.regular_repr] * 3


def induced_from_rotations(space, frequency):
    rotations = None, 4
    irrep = space.fibergroup.subgroup(rotations)[0].irrep(frequency)
    return space.fibergroup.induced_representation(rotations, irrep)


def induced(host):
    space = host.space("D4")
    return space, [induced_from_rotations(space, frequency) for frequency in (1, 2, 2)]


def entangled(host):
    space, kinds = permuting(host)
    return space.restrict(2)[0], [kind.restrict(2) for kind in kinds]


def gated(name, gate=lambda space: space.trivial_repr, **options):
    """With each gate beside its field if the kinds of field alternate, and otherwise first."""

    def build(nn, fields):
        kinds, space = list(fields.representations), fields.gspace
        pairs = [("gate", gate(space))] * len(kinds) + [("gated", kind) for kind in kinds]
        if len(kinds) == len(ARRANGEMENTS["interleaved"]):
            pairs = [pairs[i + half] for i in range(len(kinds)) for half in (len(kinds), 0)]
        labels, kinds = map(list, zip(*pairs, strict=True))
        return getattr(nn, name)(nn.FieldType(space, kinds), labels, **options)

    return build


def induced_gate(space):
    return induced_from_rotations(space, 0)


def gated_by_another_input(nn, fields):
    gates = nn.FieldType(fields.gspace, [fields.gspace.trivial_repr] * len(fields))
    labels = ["gates"] * len(fields) + ["gated"] * len(fields)
    module = nn.GatedNonLinearity2((gates, fields))
    parts = [(nn.IdentityModule(gates), "gates"), (module, ["gates", "gated"])]
    return nn.MultipleModule(gates + fields, labels, parts)


def concatenated(nn, fields):
    # e2cnn needs pymanopt to name the output's type, which has no bearing on its values.
    cls = nn.ConcatenatedNonLinearity
    with mock.patch.object(cls, "_transform_representation", lambda field: field + field):
        return cls(fields)


def multiple(reshuffle):
    def build(nn, fields):
        labels = [f"size {field.size}" for field in fields.representations]
        parts = fields.group_by_labels(labels).items()
        return nn.MultipleModule(fields, labels, [(nn.ELU(t), s) for s, t in parts], reshuffle)

    return build


def sampled(name, *subgroup, **options):
    """As many fields as it is given, each with C8's frequencies up to 2."""

    def build(nn, fields):
        irreps, cls = fields.fibergroup.bl_irreps(2), getattr(nn, name)
        return cls(fields.gspace, *subgroup, len(fields), irreps, type="regular", N=8, **options)

    return build


def of(name, *arguments, **options):
    return lambda nn, fields: getattr(nn, name)(fields, *arguments, **options)


# name → (the kinds of field, how to build the module)
PATCHED = {
    "InnerBatchNorm": (permuting, of("InnerBatchNorm")),
    "InnerBatchNorm-cumulative": (permuting, of("InnerBatchNorm", momentum=None, affine=False)),
    "InnerBatchNorm-untracked": (permuting, of("InnerBatchNorm", track_running_stats=False)),
    "NormBatchNorm": (without_scalars, of("NormBatchNorm")),
    "InducedNormBatchNorm": (induced, of("InducedNormBatchNorm", momentum=None, affine=False)),
    "GNormBatchNorm": (general, of("GNormBatchNorm")),
    "GNormBatchNorm-cumulative": (permuting, of("GNormBatchNorm", momentum=None, affine=False)),
    "IIDBatchNorm2d": (general, of("IIDBatchNorm2d")),
    "IIDBatchNorm2d-untracked": (general, of("IIDBatchNorm2d", 1e-3, None, False, False)),
    "PointwiseMaxPool": (permuting, of("PointwiseMaxPool", 3, 2, 1)),
    "PointwiseMaxPoolAntialiased": (permuting, of("PointwiseMaxPoolAntialiased", 2)),
    "PointwiseAvgPool": (permuting, of("PointwiseAvgPool", 3, 2, 1)),
    "R2Upsampling": (permuting, of("R2Upsampling", 2)),
    "R2Upsampling-nearest": (permuting, of("R2Upsampling", 2, mode="nearest")),
    "NormMaxPool": (general, of("NormMaxPool", 3, 2, 1)),
    "GroupPooling": (permuting, of("GroupPooling")),
    "NormPool": (general, of("NormPool")),
    "InducedNormPool": (induced, of("InducedNormPool")),
    "NormNonLinearity": (general, of("NormNonLinearity")),
    "NormNonLinearity-squash": (general, of("NormNonLinearity", "squash", bias=False)),
    "InducedNormNonLinearity": (induced, of("InducedNormNonLinearity", "n_sigmoid")),
    "FourierELU": (regular, sampled("FourierELU", out_irreps=[(0,), (1,)])),
    "QuotientFourierPointwise": (regular, sampled("QuotientFourierPointwise", 2, inplace=False)),
    "GatedNonLinearity1": (general, gated("GatedNonLinearity1")),
    "GatedNonLinearity1-kept": (general, gated("GatedNonLinearity1", drop_gates=False)),
    "InducedGatedNonLinearity1": (induced, gated("InducedGatedNonLinearity1", induced_gate)),
    "GatedNonLinearity2": (general, gated_by_another_input),
    "ConcatenatedNonLinearity": (signed, concatenated),
    "VectorFieldNonLinearity": (regular, of("VectorFieldNonLinearity")),
    "FieldDropout": (general, of("FieldDropout", 0.3)),
    "DisentangleModule": (entangled, of("DisentangleModule")),
    "MultipleModule": (permuting, multiple(0)),
    "MultipleModule-reshuffled": (permuting, multiple(1)),
}
if hasattr(ESCNN.nn, "FieldNorm"):  # Only its forks have.
    PATCHED["FieldNorm"] = general, of("FieldNorm")


def left_alone(nn, fields):
    """A chain of the modules that need no new forward pass."""
    reversal = nn.ReshuffleModule(fields, list(range(len(fields)))[::-1])
    fields = reversal.out_type
    return nn.SequentialModule(
        reversal,
        nn.IdentityModule(fields),
        nn.PointwiseAdaptiveAvgPool(fields, 5),
        nn.MaskModule(fields, 5),
        nn.ELU(fields),
        nn.PointwiseAdaptiveMaxPool(fields, 4),
        nn.PointwiseAvgPoolAntialiased(fields, 0.6, 1),
        nn.PointwiseDropout(fields),
        nn.PointwiseNonLinearity(fields, "p_tanh"),
        nn.ReLU(fields),
        # escnn cannot restrict the rotations of a volume about an axis.
        *([nn.RestrictionModule(fields, 4)] if fields.gspace.dimensionality == 2 else []),
    )


def left_alone_in_escnn(nn, fields):
    space = fields.gspace
    scalar, pair = space.trivial_repr, space.irrep(1)
    gated = nn.GatedNonLinearityUniform(space.type(scalar + scalar + pair + pair))
    product = nn.TensorProductModule(space.type(pair), space.type(scalar))
    parts = [gated, product, nn.LeakyReLU(fields)]
    whole = sum([part.in_type for part in parts[1:]], gated.in_type)
    labels = [str(i) for i, part in enumerate(parts) for _ in part.in_type]
    module = nn.MultipleModule(whole, labels, [(part, str(i)) for i, part in enumerate(parts)])
    return copy.deepcopy(module)  # Casting the product would cast every other one's basis too.


CASES = {
    **PATCHED,
    "left alone": (permuting, left_alone),
    "left alone in escnn": (permuting, left_alone_in_escnn),
}


def exists(host, name):
    if isinstance(host, BeyondThePlane):
        return not re.search(host.lacks, name)
    return host.name == "escnn" or not re.search("IID|Fourier|FieldNorm|in escnn", name)


def on_each_host(names, hosts=(ESCNN, E2CNN)):
    cases = [(host, name) for host in hosts for name in names if exists(host, name)]
    return pytest.mark.parametrize("host,name", cases, ids=[f"{h.name}-{n}" for h, n in cases])


def build(host, name, arrangement):
    """The module, with weights and statistics that are all different."""
    kinds_of, make = CASES[name]
    space, kinds = kinds_of(host)
    fields = host.nn.FieldType(space, [kinds[int(i)] for i in ARRANGEMENTS[arrangement]])
    module = make(host.nn, fields)
    for key, value in module.state_dict().items():
        if key.endswith(("weight", "bias", "running_mean", "running_var")):
            value.uniform_(0.2, 0.8)
    return module


@contextlib.contextmanager
def hosts_own_code(module):
    """Within it, the module and those inside it run as if the package had not been imported."""
    methods = {
        (type(part), name): getattr(type(part), name)
        for part in module.modules()
        for name in ("forward", "_retrieve_subfiber")
        if hasattr(getattr(type(part), name, None), "__wrapped__")
    }
    assert methods
    try:
        for (cls, name), method in methods.items():
            setattr(cls, name, inspect.unwrap(method))
        # The hosts call `view` where it can fail, as `GNormBatchNorm` does on regular fields.
        with mock.patch.object(torch.Tensor, "view", torch.Tensor.reshape):
            yield
    finally:
        for (cls, name), method in methods.items():
            setattr(cls, name, method)


def batch(module, **options):
    sides = {0: (), 2: (5, 6), 3: (4, 5, 6)}[module.in_type.gspace.dimensionality]
    return torch.randn(3, module.in_type.size, *sides, **options)
