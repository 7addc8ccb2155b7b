"""A layer runs what it has prepared for an input like the last one, and only for such an input."""

import copy
import itertools
import sys

import pytest
import torch
from fourier_reference import assert_matches
from support import ESCNN, run

import filtra_escnn
from filtra_escnn._fourier.backend import Kernels
from filtra_escnn._fourier.cpu.backend import Cpu
from filtra_escnn._jit import runtime

INPUTS = {
    "plain": lambda x: x,
    "channels-last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "transposed": lambda x: x.mT,
    "cropped": lambda x: x[..., 1:],
    "a later image": lambda x: x[1:],
    "one pixel": lambda x: x[:1, :, :1, :1].clone(),
    "empty": lambda x: x[:0],
}


@pytest.fixture
def layer():
    with torch.no_grad():
        yield ESCNN.layer("C8", algorithm="fourier").eval()


@pytest.mark.parametrize("training", [False, True])
def test_each_form_of_input_after_each_other(layer, training):
    """Nothing between the calls may clear what the layer has prepared, as `train()` does."""
    dense, untouched = layer.export(), copy.deepcopy(layer.train(training))
    for forms in itertools.product(INPUTS.values(), repeat=2):
        inputs = [form(torch.randn(2, layer.in_type.size, 7, 7)) for form in forms]
        for x, y in zip(inputs, [run(layer, x) for x in inputs], strict=True):
            assert_matches(y, dense(x))
            assert y.stride() == run(untouched.train(), x).stride()


CHANGES = {
    "shape": lambda layer, x: run(layer, x[:1]),
    "format": lambda layer, x: run(layer, x.contiguous(memory_format=torch.channels_last)),
    "gradients": lambda layer, x: torch.enable_grad()(run)(layer, x),
    "autocast": lambda layer, x: torch.autocast("cpu")(run)(layer, x),
    "dtype": lambda layer, x: run(layer.double(), x.double()),
    "device": lambda layer, x: run(layer.to("meta"), x.to("meta")),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_algorithm_is_chosen_again_when_anything_that_it_depends_on_changes(
    layer, change, monkeypatch
):
    answers, solved, solve = iter([None]), [], Kernels.solve
    monkeypatch.setattr(Cpu, "why_slower", lambda *arguments: next(answers, "it is asked again"))
    monkeypatch.setattr(Kernels, "solve", lambda *a, **k: solved.append(1) or solve(*a, **k))
    layer.algorithm, x = "auto", torch.randn(2, layer.in_type.size, 7, 7)
    run(layer, x), run(layer, x.clone())
    assert len(solved) == 2
    CHANGES[change](layer, x)
    assert len(solved) == 2


def test_the_packed_weights_outlast_a_change_of_shape(layer, monkeypatch):
    called, run_kernel = [], runtime.run
    monkeypatch.setattr(
        runtime, "run", lambda name, *rest: called.append(name) or run_kernel(name, *rest)
    )
    for size in 5, 6, 5:
        run(layer, torch.randn(2, layer.in_type.size, size, size))
    assert called == ["pack", "forward", "forward", "forward"]


def test_a_warm_training_call_is_short():
    fields = ESCNN.regular(ESCNN.space("C8"), 2)
    layer = filtra_escnn.R2Conv(fields, fields, 3, basis="filtra-smooth", algorithm="fourier")
    x, files = fields(torch.randn(2, 16, 7, 7)), []
    layer(x)
    sys.setprofile(
        lambda frame, event, _: event == "call" and files.append(frame.f_code.co_filename)
    )
    try:
        layer(x)
    finally:
        sys.setprofile(None)
    ours = [name for name in files if name.startswith(filtra_escnn.__path__[0])]
    assert 0 < len(ours) <= 45 and len(set(ours)) <= 14, (len(ours), set(ours))


def test_a_change_of_the_parameters_or_of_autocast_is_seen(layer):
    x = torch.randn(2, layer.in_type.size, 7, 7)
    for parameter in layer.parameters():
        run(layer, x), run(layer, x)
        parameter.data.mul_(2)
        assert_matches(run(layer, x), layer.export()(x))
    with torch.autocast("cpu"):
        assert run(layer, x).dtype == run(layer, x).dtype == torch.bfloat16
    assert run(layer, x).dtype == torch.float32


def test_an_input_whose_storage_was_freed_is_refused(layer):
    x = torch.randn(2, layer.in_type.size, 7, 7)
    run(layer, x)
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="bytes of storage"):
        run(layer, x)
