"""What can be shown of the GPU path on a machine with none."""

from functools import partial

import pytest
import torch
from networks import Launches, replay_on_fake_cuda
from support import ESCNN, FILTRA_BASES, images, run, vector
from torch._subclasses import FakeTensorMode

from filtra_escnn import R2Conv

KINDS = ["mixed", "wide", "transposed"]


def build(host, kind, **options):
    if kind == "mixed":
        return host.nn.R2Conv(host.mixed("D8"), host.mixed("D8"), 3, basis="filtra", **options)
    fields = host.regular(host.space("C8"), 32)
    cls = host.nn.R2Conv if kind == "wide" else host.nn.R2ConvTransposed
    return cls(fields, fields, 3, basis="filtra", **options)


def meta_training_step(host, kind):
    layer = build(host, kind).to("meta")
    optimiser, x = torch.optim.SGD(layer.parameters(), lr=0.1), images(layer, device="meta")
    with Launches() as seen:
        run(layer, x).square().mean().backward()
        optimiser.step()
    return layer, seen


@pytest.mark.parametrize("kind", KINDS)
def test_a_training_step_on_the_meta_device(host, kind):
    """A meta tensor has no values, so any synchronisation would raise."""
    layer, seen = meta_training_step(host, kind)
    assert seen.devices == {"meta"} and layer.weights.grad.shape == layer.weights.shape


@pytest.mark.parametrize("kind", KINDS)
def test_a_forward_pass_on_fake_cuda_tensors(host, kind):
    with FakeTensorMode(), torch.no_grad():
        layer = build(host, kind, device="cuda", initialize=False)
        x = images(layer, device="cuda")
        with Launches() as seen:
            y = run(layer, x)
    assert seen.devices == {"cuda"} and y.shape == layer.evaluate_output_shape(x.shape)


@pytest.mark.parametrize("kind", KINDS)
def test_a_training_step_on_fake_cuda_tensors(host, kind):
    """Autograd needs a real driver, so the step's operators are recorded on meta and replayed."""
    layer, seen = meta_training_step(host, kind)
    updated = replay_on_fake_cuda(seen)(layer.weights)
    assert updated.is_cuda and updated._version == 1


def beyond_conv2d(layer):
    """The launches of a forward and a backward pass, less those of torch's layer."""
    plain = torch.nn.Conv2d(layer.in_type.size, layer.out_type.size, layer.kernel_size).to("meta")
    x, counts = images(layer.to("meta"), device="meta"), []
    for module, call in (layer, partial(run, layer)), (plain, plain):
        with Launches(keep_calls=False) as seen:
            y = call(x)
            y.backward(y.detach())
        assert all(parameter.grad is not None for parameter in module.parameters())
        counts.append(len(seen.operators))
    return counts[0] - counts[1]


@pytest.mark.parametrize("basis", FILTRA_BASES)
@pytest.mark.parametrize(
    "group, source, target, size, expected",
    [
        ("C8", "scalar", "regular", 5, 6),
        ("D8", "regular", "scalar", 3, 4),
        ("C8", "quotient", "quotient", 3, 6),
        ("D4", "vector", "scalar", 3, 4),
        ("C8", "regular", "regular", 1, 7),
        ("D4", "regular", "regular", 5, 7),
        ("D8", "regular", "regular", 5, 9),
    ],
)
def test_the_launches_of_one_pair_of_kinds(basis, group, source, target, size, expected):
    space = ESCNN.space(group)
    kinds = {"scalar": space.trivial_repr, "vector": vector(space), "regular": space.regular_repr}
    kinds["quotient"] = space.quotient_repr(2 if group == "C8" else (0, 1))
    sides = (space.type(*[kinds[kind]] * 4) for kind in (source, target))
    assert beyond_conv2d(R2Conv(*sides, size, basis=basis)) == expected


@pytest.mark.parametrize("copies", [1, 8])
def test_the_launches_of_mixed_fields(copies):
    space = ESCNN.space("C8")
    for kinds, most in (ESCNN.mixed("D8").representations, 21), (space.fibergroup.irreps(), 12):
        fields = ESCNN.space(kinds[0].group.name).type(*kinds * copies)
        assert beyond_conv2d(R2Conv(fields, fields, 3, basis="filtra-full")) <= most
