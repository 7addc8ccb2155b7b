"""The modules among the hosts' own, and under torch's tools."""

import pickle

import pytest
import torch
from networks import Launches, in_one_graph
from nn_cases import build, cases, last, planar, type_called
from support import ROOT, images, python, relative_gap, run
from torch.testing import assert_close

import filtra_escnn
import filtra_escnn.nn as fnn
from filtra_escnn._hosts.geometric import owner
from filtra_escnn._hosts.host import host_of

STORED = ROOT / "tests" / "nn" / "modules.pt"


def chain(fields):
    """Every module that the fields allow, with random weights."""
    modules = [fnn.GroupNorm(fields, 2), fnn.SelfAttention(fields, 2), fnn.LayerNorm(fields)]
    if all(field.name == "regular" for field in fields.representations):
        modules.append(fnn.Pointwise(fields, torch.nn.SiLU()))
    modules += [fnn.Modulation(fields, 1.0), fnn.RMSNorm(fields), fnn.InstanceNorm(fields)]
    model = owner(fields).nn.SequentialModule(*modules)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, 0.5, 0.2)
    return model


@cases("regular", "mixed", "volume", "point")
def test_the_dtype_and_the_memory_format_are_kept(name, fields):
    module = build(name, fields)
    x = images(module, 3)
    expected = run(module, x)
    for input in x, last(x), x.bfloat16(), last(x).bfloat16():
        with torch.autocast("cpu", enabled=input.dtype != x.dtype):
            y = run(module, input.requires_grad_())
        assert (y.dtype, y.stride()) == (input.dtype, input.stride())
        assert relative_gap(y, expected) < (1e-5 if y.dtype == x.dtype else 0.05)
        y.relu_().sum().backward()
    assert run(module, x[:0]).shape == x[:0].shape


@cases("regular", "mixed")
def test_nothing_is_read_from_the_device_or_examples_on_it(name, fields):
    module = build(name, fields).to("meta")
    with Launches() as seen:
        run(module, images(module, device="meta", requires_grad=True)).sum().backward()
    assert seen.devices == {"meta"}


def test_they_are_the_hosts_own(host):
    model = chain(planar(host, "C4", "rr"))
    x = images(model, 5)
    assert model.evaluate_output_shape(x.shape) == x.shape
    assert {host_of(part).package for part in model.children()} == {host.name}
    filtra_escnn.assert_equivariant(model, size=5, samples=2)


@pytest.mark.parametrize("fields", ["regular", "mixed", "volume", "point"])
def test_a_pickle_names_no_private_class(fields):
    model = chain(type_called(fields))
    x, saved = images(model, 3), pickle.dumps(model)
    assert b"filtra_escnn.nn._" not in saved
    assert torch.equal(run(pickle.loads(saved), x), run(model, x))


def test_the_stored_modules_give_the_same_outputs():
    """The file is a promise: never write it again."""
    for model, x, expected in torch.load(STORED, weights_only=False):
        assert_close(run(model, x), expected)


@pytest.mark.slow
def test_the_import_loads_no_host_and_a_later_one_takes_the_modules():
    python(
        "-c",
        "import sys, filtra_escnn.nn as fnn\n"
        "assert not {'escnn', 'e2cnn'} & set(sys.modules)\n"
        "from e2cnn import gspaces, nn\n"
        "space = gspaces.Rot2dOnR2(4)\n"
        "nn.SequentialModule(fnn.SelfAttention(nn.FieldType(space, [space.regular_repr])))\n"
        "assert 'escnn' not in sys.modules",
    )


@pytest.mark.slow
@pytest.mark.parametrize("fields", ["regular", "mixed", "point"])
def test_a_training_step_is_one_graph(fields):
    model = chain(type_called(fields))
    fields, nn = model.in_type, owner(model.in_type).nn
    scalars = nn.FieldType(fields.gspace, [fields.gspace.trivial_repr] * len(fields))
    film, x = fnn.Modulation(fields), images(model, 3)
    scale = torch.randn(2, len(fields), *x.shape[2:])

    def call(x, scale):
        y = model(nn.GeometricTensor(x, fields))
        return film(y, nn.GeometricTensor(scale, scalars), scale).tensor

    actual, expected = (
        (y, torch.autograd.grad(y.sin().sum(), list(model.parameters())))
        for y in (in_one_graph(call)(x, scale), call(x, scale))
    )
    assert_close(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "fields,way", [("regular", "auto"), ("mixed", "dense"), ("volume", "dense"), ("regular", "own")]
)
def test_export_takes_any_batch_and_size(fields, way):
    model = chain(type_called(fields)).eval()
    if way == "own":
        plain = model.export()
    else:
        plain = filtra_escnn.export(
            model, images(model, 4), **({} if way == "dense" else {"algorithm": way})
        )
    assert not any(isinstance(part, fnn.LayerNorm) for part in plain.modules())
    for x in images(model, 5, batch=1), last(images(model, 3, batch=3)):
        assert_close(plain(x), run(model, x), rtol=1e-4, atol=1e-4)
