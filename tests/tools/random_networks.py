"""Tiny networks from a seed: correct ones, and the same with one planted fault."""

import functools
import random

import escnn.gspaces
import torch
import torch.nn.functional as F
from support import E2CNN, ESCNN, FILTRA_BASES, run, vector, with_random_bias

import filtra_escnn

PLANAR = "C2", "C3", "C4", "C5", "C6", "C7", "C8", "D1", "D3", "D4", "D5", "SO2", "O2"
SPATIAL = {
    "C3 about z": lambda: escnn.gspaces.rot2dOnR3(3),
    "C8 about z": lambda: escnn.gspaces.rot2dOnR3(8),
    "D3 in space": lambda: escnn.gspaces.dihedralOnR3(3),
    "SO3": lambda: escnn.gspaces.rot3dOnR3(maximum_frequency=2),
}


@functools.cache
def space_of(host, group):
    return SPATIAL[group]() if group in SPATIAL else host.space(group)


def per_channel(values, y):
    return values.view(-1, *[1] * (y.dim() - 2))


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, y):
        return self.function(y)


def torch_class(name, dimensions):
    return getattr(torch.nn, f"{name}{dimensions}d")


def trained_norm(channels, dimensions):
    norm = torch_class("BatchNorm", dimensions)(channels)
    norm.weight.data = torch.linspace(0.8, 1.2, channels)
    return norm


# Each takes the number of channels and of dimensions, and comes with the kind of its break.
FAULTS = {
    "ramp": (
        lambda c, d: Function(lambda y: y * torch.linspace(0.9, 1.1, y.shape[-1])),
        "pixels",
    ),
    "shift": (lambda c, d: Function(lambda y: F.pad(y, (1, -1))), "pixels"),
    "gain": (
        lambda c, d: Function(lambda y: y * per_channel(torch.linspace(0.9, 1.1, c), y)),
        "channels",
    ),
    "norm": (trained_norm, "channels"),
    "pointwise layer": (lambda c, d: torch_class("Conv", d)(c, c, 1), "channels"),
    "ordinary layer": (
        lambda c, d: torch_class("Conv", d)(c, c, 3, padding=1),
        "channels and pixels",
    ),
    "pool": (lambda c, d: torch_class("AvgPool", d)(2), "off centre"),
}
OTHER_FAULTS = {"stride": "off centre", "no group pool": "channels"}


class RandomNetwork(torch.nn.Module):
    """A classifier or a map of fields, for images of side 5. `culprit` names its fault."""

    def __init__(self, seed, group, fault):
        super().__init__()
        draw = random.Random(seed)
        torch.manual_seed(seed)
        self.group, self.fault = group, fault
        is_finite = "O" not in group
        host = draw.choice([ESCNN, E2CNN]) if group in PLANAR and is_finite else ESCNN
        space, nn = space_of(host, group), host.nn
        d = space.dimensionality
        bases = ["harmonic", *FILTRA_BASES] if d == 2 and is_finite else ["filtra-smooth"]
        self.basis = basis = draw.choice(bases)
        self.kind = FAULTS[self.fault][1] if self.fault in FAULTS else OTHER_FAULTS.get(self.fault)
        is_classifier = draw.random() < 0.5 or self.fault == "no group pool"

        if is_finite:
            fields = host.regular(space, 2)
            plain = draw.choice([nn.ELU, functools.partial(nn.ReLU, inplace=True)])
            between = [plain, nn.InnerBatchNorm, filtra_escnn.nn.LayerNorm]
        else:
            arrow = space.irrep(1, 1) if group == "O2" else space.irrep(1)
            fields = space.type(space.trivial_repr, arrow, arrow)
            squash = functools.partial(nn.NormNonLinearity, function="squash", bias=False)
            between = [squash, filtra_escnn.nn.RMSNorm]  # A ReLU of norms may leave no signal.
        takes_vectors = d == 2 and is_finite and group not in ("C2", "D1") and draw.random() < 0.3
        self.image = nn.FieldType(space, [vector(space) if takes_vectors else space.trivial_repr])

        def conv(source, size=3, **options):
            options.setdefault("padding", size // 2)
            cls = nn.R2Conv if d == 2 else nn.R3Conv
            return with_random_bias(cls(source, fields, size, basis=basis, **options))

        self.first = conv(self.image)
        self.blocks = torch.nn.ModuleList(
            nn.SequentialModule(conv(fields, draw.choice([1, 3])), draw.choice(between)(fields))
            for _ in range(draw.choice([1, 2, 4] if d == 2 else [1, 2]))
        )
        self.is_residual, self.place = draw.random() < 0.5, draw.randrange(len(self.blocks))
        self.planted = torch.nn.Identity()
        if self.fault in FAULTS:
            self.planted = FAULTS[self.fault][0](fields.size, d)
        stride = 3 if self.fault == "stride" else draw.choice([1, 2])
        self.last = conv(fields, stride=stride)
        if self.fault == "pool":
            self.last = conv(fields)
        self.pool = self.head = None
        self.out_type = fields
        if is_classifier:
            pool = (nn.GroupPooling if is_finite else nn.NormPool)(fields)
            self.pool = nn.IdentityModule(fields) if self.fault == "no group pool" else pool
            self.head, self.out_type = torch.nn.Linear(self.pool.out_type.size, 3), "invariant"
        self.culprit = {"stride": "last", "no group pool": "head"}.get(self.fault, "planted")

    def forward(self, x):
        y = run(self.first, x)
        for place, block in enumerate(self.blocks):
            y = self.planted(y) if place == self.place else y
            y = y + run(block, y) if self.is_residual else run(block, y)
        y = run(self.last, y)
        return y if self.head is None else self.head(run(self.pool, y).flatten(2).mean(2))

    def extra_repr(self):
        return f"{self.group}, {self.basis}, fault={self.fault}"
