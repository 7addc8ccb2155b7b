"""Volumes, `Linear`, the options and filtra_escnn.nn on a device, alone and in a CUDA graph."""

import copy

import pytest
import torch
from nn.nn_cases import MODULES, build
from support import ESCNN, Plain, images, relative_gap
from volumes import mixed

nn = ESCNN.nn


def planar(**options):
    fields = ESCNN.regular(ESCNN.space("C8"), 4)
    return nn.R2Conv(fields, fields, 3, padding=1, basis="filtra-smooth", **options)


def volume(cls, name, **options):
    return cls(mixed(name), mixed(name), 3, padding=1, basis="filtra-smooth", **options)


def linear():
    space = ESCNN.gspaces.no_base_space(ESCNN.space("D4").fibergroup)
    fields = space.type(space.regular_repr, space.irrep(1, 1), space.trivial_repr)
    return nn.Linear(fields, fields, basis="filtra-full")


def norm_and_pool():
    space = ESCNN.gspaces.rot2dOnR3(4)
    fields = space.type(*[space.regular_repr] * 2)
    layers = nn.InnerBatchNorm(fields), nn.PointwiseMaxPool3D(fields, 2), nn.R3Upsampling(fields, 2)
    return nn.SequentialModule(*layers)


LAYERS = {
    "R3Conv about an axis": lambda: volume(nn.R3Conv, "C8"),
    "R3Conv of SO(3)": lambda: volume(nn.R3Conv, "SO(3)"),
    "R3ConvTransposed": lambda: volume(nn.R3ConvTransposed, "C8", stride=2),
    "a volume's norm and pool": norm_and_pool,
    "Linear": linear,
    "fastest": lambda: planar(algorithm="fastest"),
    "isotropic": lambda: planar(isotropic=True, stride=2),
    "an isotropic volume": lambda: volume(nn.R3ConvTransposed, "C8", isotropic=True, stride=2),
    **{name: lambda name=name: build(name, "regular") for name in MODULES},
    "GroupNorm of vectors": lambda: build("GroupNorm", "mixed"),
}
pytestmark = pytest.mark.parametrize("name", LAYERS)


def output_and_gradients(model, x):
    y = model(x := x.detach().requires_grad_())
    factors = torch.arange(y.numel(), device=y.device).view(y.shape).sin().add(0.3).to(y.dtype)
    gradients = torch.autograd.grad(y, [x, *model.parameters()], factors)
    # Joined, since the gradient of a bias may cancel.
    return y.detach().clone(), torch.cat([gradient.flatten() for gradient in gradients])


def test_it_matches_float64_on_the_cpu_alone_and_in_a_graph(device, graphs, name):
    model = Plain(LAYERS[name]())
    x = images(model.layer, 5)
    expected = output_and_gradients(copy.deepcopy(model).double(), x.double())
    eager = output_and_gradients(model.to(device), x.to(device))
    sample = torch.randn_like(x, device=device).requires_grad_()
    graphed = torch.cuda.make_graphed_callables(model, (sample,))
    for found in eager, output_and_gradients(graphed, x.to(device)):
        assert all(relative_gap(a.cpu(), b) < 1e-4 for a, b in zip(found, expected, strict=True))


def test_no_synchronisation(cuda, never_waiting, name):
    model = Plain(LAYERS[name]()).to(cuda)
    x = images(model.layer, 5, device=cuda)
    output_and_gradients(model, x)
    with never_waiting():
        output_and_gradients(model, x)
