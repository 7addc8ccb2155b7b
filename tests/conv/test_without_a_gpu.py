"""What can be shown of the GPU path on a machine with none."""

import pytest
import torch
from support import ESCNN, FILTRA_BASES, images, run
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from filtra_escnn import R2Conv

KINDS = ["mixed", "wide", "transposed"]


class Launches(TorchDispatchMode):
    """The operators that would launch a kernel, and the devices that they touch."""

    def __init__(self):
        super().__init__()
        self.calls, self.operators, self.devices = [], [], set()

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        result = operator(*arguments, **keywords or {})
        if operator.namespace == "aten":
            self.calls.append((operator, (arguments, keywords or {}), result))
        tensors = [t for t in tree_leaves((arguments, result)) if isinstance(t, torch.Tensor)]
        self.devices.update(tensor.device.type for tensor in tensors)
        if not operator.is_view and operator.namespace != "prim" and "view" not in str(operator):
            self.operators.append(str(operator))
        return result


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
    twins = {}

    def on_cuda(value):
        if isinstance(value, torch.device):
            return torch.device("cuda") if value.type == "meta" else value
        if isinstance(value, torch.Tensor) and id(value) not in twins:
            twins[id(value)] = torch.empty_strided(
                value.shape, value.stride(), dtype=value.dtype, device=on_cuda(value.device)
            )
        return twins[id(value)] if isinstance(value, torch.Tensor) else value

    with FakeTensorMode():
        for operator, call, result in seen.calls:
            arguments, keywords = tree_map(on_cuda, call)
            replayed = tree_leaves(operator(*arguments, **keywords))
            twins.update(zip(map(id, tree_leaves(result)), replayed, strict=True))
    updated = twins[id(layer.weights)]
    assert updated.is_cuda and updated._version == 1


def launches(layer):
    with Launches() as forward:
        kernel = layer.basisexpansion(layer.weights)
    gradient = torch.ones_like(kernel)
    with Launches() as backward:
        torch.autograd.grad(kernel, layer.weights, gradient)
    return len(forward.operators), len(backward.operators)


@pytest.mark.parametrize("basis", FILTRA_BASES)
@pytest.mark.parametrize("group,expected", [("C8", (4, 4)), ("D8", (4, 4)), ("D4", (3, 3))])
def test_the_operators_of_one_expansion(group, basis, expected):
    fields = ESCNN.regular(ESCNN.space(group), 16)
    assert launches(R2Conv(fields, fields, 5, basis=basis)) == expected


def test_more_fields_launch_no_more_operators():
    few = ESCNN.mixed("C8") + ESCNN.mixed("C8")
    many = few + few + few
    assert launches(R2Conv(few, few, 3)) == launches(R2Conv(many, many, 3))
