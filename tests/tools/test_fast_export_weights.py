"""What a fast export stores, and what it does when that is edited or replaced."""

import copy
import io

import escnn
import pytest
import torch
from steps import Steps
from support import E2CNN, ESCNN, ROOT, Plain, images, on_a_point, run, with_random_bias
from torch.testing import assert_close

from filtra_escnn import export
from filtra_escnn._conv.fixed import FixedConvolution

nn, CLOSE = ESCNN.nn, {"atol": 2e-5, "rtol": 1e-4}


def conv(group="C8", basis="filtra-smooth", count=2, size=3, **options):
    fields = ESCNN.regular(ESCNN.space(group), count)
    return with_random_bias(nn.R2Conv(fields, fields, size, padding=1, basis=basis, **options))


def fast(layer, algorithm="fourier"):
    return export(Plain(layer), images(layer), algorithm=algorithm)


def between(fields, cls=nn.R2Conv, *size, **options):
    return with_random_bias(cls(fields, fields, *size, **options))


def saved_size(thing):
    torch.save(thing, file := io.BytesIO())
    return file.tell()


@pytest.mark.parametrize(
    "group, basis, count",
    [("C8", "filtra-smooth", 32), ("C12", "filtra-full", 24), ("C7", "filtra", 32)]
    + [("D4", "harmonic", 32)],
)
def test_the_file_is_about_as_large_as_the_parameters(group, basis, count):
    layer = conv(group, basis, count)
    assert saved_size(fast(layer, "auto")) < 1.2 * saved_size(dict(layer.named_parameters()))


LAYERS = {
    "smooth": conv,
    "pixels": lambda: conv("C12", "filtra-full"),
    "harmonic": lambda: ESCNN.layer("C8", "harmonic"),
    "e2cnn": lambda: E2CNN.layer("D4", "harmonic"),
    "transposed": lambda: between(ESCNN.mixed() + ESCNN.mixed(), nn.R2ConvTransposed, 3, groups=2),
    "continuous": lambda: between(ESCNN.frequencies(ESCNN.space("SO2"), 0, 1, 2), nn.R2Conv, 5),
    "volume": lambda: between(ESCNN.regular(ESCNN.gspaces.rot2dOnR3(4), 1), nn.R3Conv, 3),
    "linear": lambda: between(on_a_point(escnn.group.octa_group()), nn.Linear),
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_kernel_and_dense_agree_after_any_edit(name):
    layer = LAYERS[name]().eval()
    quick, x = fast(layer), images(layer)
    before = quick(x)
    assert_close(before, run(layer, x), **CLOSE)
    (fixed,) = (module for module in quick.modules() if isinstance(module, FixedConvolution))
    for tensor in fixed.weights, fixed.bias:
        tensor.data.copy_(torch.randn_like(tensor) / 10)
        dense = fixed._chooser.dense
        assert_close(quick(x), dense.convolve(x, *dense.expand(fixed)), **CLOSE)
        assert not torch.allclose(quick(x), before, atol=1e-2)
        before = quick(x)


def test_a_harmonic_layer_compiles_and_exports():
    layer = LAYERS["harmonic"]().eval()
    quick, x = fast(layer, "auto"), images(layer)
    compiled = torch.compile(quick, fullgraph=True, backend="eager")
    for module in compiled, torch.export.export(quick, (x,)).module():
        assert_close(module(x), run(layer, x), **CLOSE)


def test_a_write_to_shared_memory_is_seen():
    first, second = conv(), conv()
    quick, x = fast(first).share_memory(), images(first)
    quick(x)
    for key, value in fast(second).state_dict().items():
        quick.state_dict()[key].numpy()[:] = value.numpy()  # As another process's write would be.
    assert_close(quick(x), run(second, x), **CLOSE)


def test_only_weights_that_mean_the_same_are_loaded():
    layer, trained = conv(), conv()
    quick, x = fast(layer), images(layer)
    state = fast(trained).state_dict()
    bare = {key: value for key, value in state.items() if "record" not in key}
    others = conv("D4"), conv(basis="filtra-full"), conv(basis="harmonic")
    for foreign in bare, *(fast(other).state_dict() for other in others):
        with pytest.raises(RuntimeError, match=r"conv2d\.weights cannot be loaded"):
            quick.load_state_dict(foreign, strict=False)
    assert_close(quick(x), run(layer, x), **CLOSE)
    quick.load_state_dict(state)
    assert_close(quick(x), run(trained, x), **CLOSE)
    quick.half().load_state_dict(copy.deepcopy(quick).state_dict())


def test_the_whole_filters_of_format_1_are_checked_and_loaded():
    layer, trained = conv(), conv()
    quick, x = fast(layer), images(layer)
    kernel, bias = (tensor.detach() for tensor in trained.expand_parameters())
    quick.load_state_dict({"conv2d.weights": kernel, "conv2d.bias": bias})
    assert_close(quick(x), run(trained, x), **CLOSE)

    old, x, expected = torch.load(ROOT / "tests/format_1/fast_export.pt", weights_only=False)
    old.load_state_dict(old.state_dict())
    for module in quick, old:
        state = {"conv2d.weights": kernel} if module is quick else old.state_dict()
        pruned = {key: value * (torch.rand_like(value) > 0.5) for key, value in state.items()}
        with pytest.raises(RuntimeError, match="not a filter that the layer's group"):
            module.load_state_dict(pruned, strict=False)
    assert_close(old(x), expected, **CLOSE)


@pytest.mark.parametrize("algorithm", ["dense", "fourier"])
def test_layers_with_equal_weights_stay_apart(algorithm):
    def build():
        layers = {"a": conv(), "b": conv(), "c": conv("D4", "harmonic", algorithm="auto")}
        return Steps(lambda m, x: run(m.c, run(m.b, run(m.a, x))), **layers).eval()

    fresh, trained = build(), build()
    for parameter in fresh.parameters():
        parameter.data.zero_()
    x = images(fresh.a)
    quick = export(fresh, x, algorithm=algorithm)
    quick.load_state_dict(export(trained, x, algorithm=algorithm).state_dict())
    assert_close(quick(x), trained(x), **CLOSE)
