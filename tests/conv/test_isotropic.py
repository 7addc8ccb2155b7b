"""`isotropic=True`."""

import copy
import io
import math
import pickle
from functools import partial

import escnn.gspaces
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from networks import Launches
from safetensors.torch import load_file
from scipy.ndimage import gaussian_filter
from support import ESCNN, ROOT, Plain, images, relative_gap, run, with_random_bias
from torch.testing import assert_close

import filtra_escnn
from filtra_escnn import convert, equivariance_error, export, use_basis
from filtra_escnn._fourier.backends import BACKENDS
from filtra_escnn._math.planar import rotation
from filtra_escnn._math.waves import PlaneWaves, pixel_positions

BASES = ["harmonic", "filtra-smooth"]
STORED = ROOT / "tests" / "format_2"


def slow_disk(y, axes):
    sides = [y.shape[axis] for axis in axes]
    side, mask = min(sides), np.zeros(y.shape[2:])
    for index in np.ndindex(mask.shape):
        radius = math.hypot(*(index[axis] - (y.shape[axis] - 1) / 2 for axis in axes))
        depth = np.clip(((side + 1) / 2 - radius) / min(2, side / 8 + 0.5), 0, 1)
        mask[index] = 1 - (1 - depth) ** 2
    return y * torch.from_numpy(mask).to(y)


def slow_low_pass(x, strides, axes):
    sigmas = [strides[axis] / 2 * (strides[axis] > 1) for axis in axes]
    return torch.from_numpy(gaussian_filter(x, sigmas, mode="constant", truncate=3, axes=axes))


@torch.no_grad()
def slow_forward(layer, x, axes):
    dimensions = x.dim() - 2
    kernel, bias = layer.expand_parameters()
    strides, padding = (
        np.broadcast_to(v, dimensions).tolist() for v in (layer.stride, layer.padding)
    )
    if layer.kernel_size > 1 or max(strides) > 1:
        x = slow_disk(x, axes)
    if "Transposed" in type(layer).__name__:
        y = getattr(F, f"conv_transpose{dimensions}d")(x, kernel, None, strides, padding)
        y = slow_low_pass(y, strides, axes)
    else:
        x = slow_low_pass(x, strides, axes).numpy()
        for axis in range(-dimensions, 0):
            margins = [(0, 0)] * x.ndim
            margins[axis] = padding[axis], padding[axis]
            is_wrapped = layer.padding_mode == "circular" and axis not in axes
            x = np.pad(x, margins, "wrap" if is_wrapped else "constant")
        y = getattr(F, f"conv{dimensions}d")(torch.from_numpy(x), kernel, None, strides)
    return slow_disk(y + bias.view(-1, *[1] * dimensions), axes)


def layer_of(host, space, name, size, basis="filtra-smooth", **options):
    source, target = host.scalars(space, 2), host.regular(space, 1)
    if space.dimensionality == 3 and target.size > 8:
        target = source
    layer = getattr(host.nn, name)(source, target, size, basis=basis, isotropic=True, **options)
    return with_random_bias(layer).double()


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize(
    "name, size, sides, options",
    [
        ("R2Conv", 3, (15, 15), {"padding": 1}),
        ("R2Conv", 4, (8, 14), {"padding": 1, "stride": 2}),
        ("R2Conv", 3, (13, 10), {"padding": 1, "stride": 3}),
        ("R2Conv", 1, (6, 6), {}),
        ("R2Conv", 1, (7, 7), {"stride": 2}),
        ("R2ConvTransposed", 3, (7, 5), {"padding": 1, "stride": 2}),
    ],
)
def test_it_follows_the_formula_and_keeps_the_grids_symmetries(
    host, basis, name, size, sides, options
):
    layer = layer_of(host, host.space("D4"), name, size, basis, **options)
    x = torch.randn(2, 2, *sides, dtype=torch.float64)
    assert_close(run(layer, x), slow_forward(layer, x, (-2, -1)), rtol=0, atol=2e-6)
    exact = 1e-6 if basis == "harmonic" else 1e-13
    assert equivariance_error(layer, size=sides, samples=2).on_grid < exact


@pytest.mark.parametrize(
    "space, axes, name, options",
    [
        (escnn.gspaces.octaOnR3, (-3, -2, -1), "R3Conv", {}),
        (escnn.gspaces.octaOnR3, (-3, -2, -1), "R3ConvTransposed", {}),
        (partial(escnn.gspaces.dihedralOnR3, 4, 0.0), (-2, -1), "R3Conv", {}),
        (partial(escnn.gspaces.rot2dOnR3, 4), (-2, -1), "R3Conv", {"padding_mode": "circular"}),
    ],
)
def test_a_volume_gets_a_ball_or_a_cylinder(space, axes, name, options):
    layer = layer_of(ESCNN, space(), name, 3, padding=1, stride=2, **options)
    x = torch.randn(2, 2, 5, 7, 9, dtype=torch.float64)
    y = run(layer, x)
    assert_close(y, slow_forward(layer, x, axes), rtol=0, atol=2e-6)
    assert layer.evaluate_output_shape(x.shape) == y.shape
    assert_close(layer.export()(x), y)


@pytest.mark.parametrize("mode", ["circular", "reflect", "replicate"])
def test_padding_along_a_cylinder_reaches_the_fourier_convolution(mode):
    space = escnn.gspaces.rot2dOnR3(8)
    layer = layer_of(ESCNN, space, "R3Conv", 3, padding=1, padding_mode=mode).float()
    x = torch.randn(2, 2, 4, 7, 7)
    layer.algorithm = "dense"
    expected = run(layer, x)
    for layer.algorithm in "auto", "fastest", "fourier":
        assert_close(run(layer, x), expected, rtol=0, atol=2e-5)
        assert_close(
            filtra_escnn.export(layer, x, algorithm=layer.algorithm)(x), expected, rtol=0, atol=2e-5
        )


@pytest.mark.parametrize("basis", ["harmonic", "filtra"])
def test_a_padding_mode_with_no_effect_is_refused(host, basis):
    refused = partial(pytest.raises, ValueError, match="padding_mode='circular'.*isotropic=True")
    with refused():
        host.layer(basis=basis, padding_mode="circular", isotropic=True)
    with refused():
        filtra_escnn.convert(
            host.layer(basis=basis, padding_mode="circular"), basis, isotropic=True
        )
    layer = host.layer(basis=basis, isotropic=True)
    with refused():
        layer.padding_mode = "circular"
    assert layer.padding_mode == "zeros"

    # What was stored with such a mode still opens.
    vars(layer)["padding_mode"], x = "circular", images(layer)
    loaded = host.layer(basis="filtra-full", padding_mode="circular")
    filtra_escnn.load_as_saved(loaded, layer.state_dict())
    for stored in loaded, pickle.loads(pickle.dumps(layer)):
        assert_close(run(stored, x), run(layer, x))


@pytest.mark.parametrize("group, side", [("D1", 9), ("C2", 9), ("C8", 1), ("C8", 2)])
def test_nothing_is_hidden_where_nothing_turns(group, side):
    layer = layer_of(ESCNN, ESCNN.space(group), "R2Conv", 3, padding=1)
    x = images(layer, side, dtype=torch.float64)
    assert_close(run(layer, x), F.conv2d(x, *layer.expand_parameters(), padding=1))


def classifier(host, basis, **options):
    nn, space = host.nn, host.space("C8")
    fields = host.regular(space, 2)
    with use_basis(basis, **options):
        return nn.SequentialModule(
            with_random_bias(nn.R2Conv(host.scalars(space), fields, 5, padding=2)),
            nn.InnerBatchNorm(fields),
            nn.ReLU(fields, inplace=True),
            with_random_bias(nn.R2Conv(fields, fields, 5, padding=2, stride=2)),
            nn.ELU(fields, inplace=True),
            with_random_bias(nn.R2ConvTransposed(fields, fields, 3, padding=1, stride=2)),
            nn.PointwiseAdaptiveAvgPool(fields, 1),
        )


@pytest.mark.parametrize("basis", BASES)
def test_a_network_holds_at_45_degrees(basis):
    waves, errors = PlaneWaves(8, 1, 1.5, 0), []
    grids = (pixel_positions(21, 21) @ rotation(angle) for angle in (0, math.pi / 4))
    both = torch.from_numpy(np.concatenate([waves.sample(grid, np.float32) for grid in grids]))
    for isotropic in False, True:
        y, turned = run(classifier(ESCNN, basis, isotropic=isotropic), both).view(2, 8, 2, 8)
        errors.append((turned - y.roll(1, 2)).norm() / (y - y.mean(0)).norm())
    assert errors[1] < errors[0] / 2


def test_the_algorithms_agree_on_outputs_and_gradients_as_the_size_changes():
    model = classifier(ESCNN, "filtra-smooth", isotropic=True, algorithm="dense")
    other = copy.deepcopy(model)
    other[3].algorithm = "fourier"
    with torch.inference_mode():  # The disks that it leaves behind have to serve a gradient too.
        run(other[0], images(other, 9))
    for size in 9, 13:
        x = images(model, size, requires_grad=True)
        found = [torch.autograd.grad(run(m, x).sum(), [x, m[3].weights]) for m in (model, other)]
        assert max(map(relative_gap, *found)) < 1e-4


def test_a_block_reaches_every_convolution_and_a_layers_own_word_wins():
    fields, point = ESCNN.mixed(), escnn.gspaces.no_base_space(ESCNN.space("C4").fibergroup)
    with use_basis("filtra", isotropic=True):
        layers = [
            use_basis("filtra-full")(filtra_escnn.R2Conv)(fields, fields, 1),
            ESCNN.nn.R2Conv(fields, fields, 1, basis="harmonic"),
            ESCNN.nn.R2Conv(fields, fields, 1, isotropic=False),
            ESCNN.nn.Linear(*[point.type(point.regular_repr)] * 2),
        ]
    layers.append(ESCNN.nn.R2Conv(fields, fields, 1))
    assert [layer.isotropic for layer in layers] == [True, True, False, False, False]
    assert [("isotropic=True" in repr(layer)) for layer in layers] == [x.isotropic for x in layers]
    for layer in layers[:3] + layers[4:]:
        with pytest.raises(AttributeError, match="isotropic.*convert"):
            layer.isotropic = not layer.isotropic
    with pytest.raises(TypeError, match="isotropic='no' is not a truth value"):
        ESCNN.nn.R2Conv(fields, fields, 1, isotropic="no")


def test_a_new_stride_gets_its_low_pass():
    layer = layer_of(ESCNN, ESCNN.space("C4"), "R2Conv", 3, padding=1)
    layer.stride, x = 2, images(layer, 9, dtype=torch.float64)
    assert_close(run(layer, x), slow_forward(layer, x, (-2, -1)), rtol=0, atol=2e-6)


@pytest.mark.parametrize("basis", BASES)
def test_a_checkpoint_is_refused_by_the_other_kind_of_layer(host, basis):
    plain, ours, fresh = (host.layer(basis=basis, isotropic=on) for on in (False, True, True))
    for layer, other in (plain, ours), (ours, plain):
        with pytest.raises(RuntimeError, match="isotropic=True"):
            layer.load_state_dict(other.eval().state_dict(), strict=False)
    empty = host.layer(basis=basis, isotropic=True, device="meta")
    empty.load_state_dict(ours.state_dict(), assign=True)
    fresh.load_state_dict(ours.state_dict())
    file, x = io.BytesIO(), images(ours)
    torch.save(ours, file)
    for twin in fresh, empty, torch.load(io.BytesIO(file.getvalue()), weights_only=False):
        assert_close(run(twin, x), run(ours, x))


def stored_model(host):
    nn, space = host.nn, host.space("C8")
    image, fields = host.scalars(space), host.regular(space, 1)
    with use_basis("filtra-smooth", isotropic=True):
        return nn.SequentialModule(
            nn.R2Conv(image, fields, 3, padding=1, stride=2),
            nn.R2Conv(fields, fields, 1, basis="filtra"),
            nn.R2ConvTransposed(fields, image, 3, stride=3),
        ).double()


def test_the_stored_checkpoint_gives_its_outputs_and_is_written_as_before(host):
    stored, model = load_file(STORED / "C8_isotropic.safetensors"), stored_model(host)
    x, y = stored.pop("input"), stored.pop("output")
    model.load_state_dict(stored)
    assert_close(run(model, x), y, rtol=0, atol=1e-6)
    assert_close(model.state_dict(), stored, rtol=0, atol=0)


def test_the_stored_harmonic_checkpoint_gives_its_outputs():
    stored = load_file(STORED / "C4_harmonic_isotropic.safetensors")
    layer = layer_of(ESCNN, ESCNN.space("C4"), "R2Conv", 3, "harmonic", stride=2)
    x, y = stored.pop("input"), stored.pop("output")
    layer.load_state_dict(stored)
    assert_close(run(layer, x), y, rtol=0, atol=1e-6)


@pytest.mark.parametrize("basis", ["harmonic", "filtra-full"])
def test_convert_switches_it_and_otherwise_keeps_it(host, basis):
    plain = host.layer(basis="harmonic", stride=2)
    x = images(plain, 9)
    with pytest.warns(UserWarning, match="changes the outputs"):
        ours, _ = convert(plain, basis, isotropic=True)
    kept, _ = convert(ours, "filtra-full")
    for layer in ours, kept:
        assert_close(run(layer, x), slow_forward(plain, x, (-2, -1)), rtol=0, atol=1e-5)
    with pytest.warns(UserWarning, match="changes the outputs"):
        back, _ = convert(ours, basis, isotropic=False)
    assert_close(run(back, x), run(plain, x), rtol=0, atol=1e-5)
    assert not any("isotropic" in key for key in back.state_dict()) and not plain.isotropic


@pytest.mark.parametrize("basis", BASES)
def test_a_training_step_reads_nothing_back_and_makes_its_tables_once(basis):
    with use_basis(basis, isotropic=True):
        layer = ESCNN.layer(basis=basis, stride=2).to("meta")
    with Launches() as seen:  # A meta tensor has no values, so reading one would raise.
        run(layer, images(layer, device="meta")).sum().backward()
    assert seen.devices == {"meta"}
    layer = ESCNN.layer(basis=basis, stride=2, isotropic=True)
    tables = [(run(layer, images(layer)), dict(layer._convolution.isotropy._kept)) for _ in "12"]
    assert len(tables[0][1]) == 3 and all(tables[0][1][k] is v for k, v in tables[1][1].items())


def test_a_captured_graph_makes_its_own_tables(monkeypatch):
    """A kept one is freed when the size changes, while the graph would go on reading it."""
    monkeypatch.setattr(type(BACKENDS["cpu"]), "is_capturing", lambda backend: True)
    layer = ESCNN.layer(stride=2, isotropic=True)
    run(layer, images(layer))
    assert not layer._convolution.isotropy._kept


@pytest.mark.slow
@pytest.mark.parametrize("way", ["twins", "dense", "auto", "compiled", "scripted", "traced"])
def test_graphs_hold_at_any_size(way):
    model = classifier(ESCNN, "filtra-smooth", isotropic=True)[:-1].eval()
    example = images(model, 9)
    if way == "compiled":
        model = ESCNN.layer(stride=2, algorithm="dense", isotropic=True)
        graph = torch.compile(Plain(model), backend="eager", fullgraph=True, dynamic=True)
    elif way == "traced":
        graph = torch.jit.trace(export(model, example), example)
    elif way == "scripted":
        graph = torch.jit.script(export(model))
    else:
        graph = export(model) if way == "twins" else export(model, example, algorithm=way)
        graph = pickle.loads(pickle.dumps(graph))  # torch.fx traces it again.
    with torch.no_grad():
        for sides in (21, 15), (17, 13):
            x = torch.randn(3, model.in_type.size, *sides)
            assert relative_gap(graph(x), run(model, x)) < 1e-5
