"""`models.resnet` and `models.unet`."""

import copy
import math
import pickle

import pytest
import torch
from networks import in_one_graph
from safetensors.torch import load_file
from support import E2CNN, ESCNN, ROOT, vector
from torch.testing import assert_close

import filtra_escnn
from filtra_escnn import models
from filtra_escnn._hosts.host import convolutions

STORED = ROOT / "tests" / "models" / "checkpoints.safetensors"
NARROW = {
    "resnet": lambda *arguments: models.resnet(*arguments, 10, 1 / 8, small_images=True),
    "unet": lambda *arguments: models.unet(*arguments, width=1 / 8, levels=3),
}
each_model = pytest.mark.parametrize("name", NARROW)


def used(model, *size):
    """In eval mode and float64, with the norms' statistics of some images, and random biases."""
    model = copy.deepcopy(model).double()  # escnn's own layers share their bases.
    for name, parameter in model.named_parameters():
        if "bias" in name:
            torch.nn.init.normal_(parameter, 0.3, 0.2)
    for module in model.modules():
        if hasattr(module, "running_mean"):
            module.momentum = 1.0
    with torch.no_grad():
        model(images(model, *size))
    return model.eval()


def images(model, *size, batch=2):
    dtype = next(model.parameters()).dtype
    return torch.randn(batch, model.in_type.size, *size, dtype=dtype)


def assert_exact(model, size):
    filtra_escnn.assert_equivariant(model, size=size, samples=2, on_grid=1e-11, off_grid=math.inf)


@each_model
@pytest.mark.parametrize("size", [16, 17, 22, (12, 19)])
def test_they_are_exact_at_every_size(host, name, size):
    space = host.space("D4")
    fields = host.nn.FieldType(space, [vector(space), space.trivial_repr])
    assert_exact(used(NARROW[name](space, fields, fields), 9, 9), size)


@each_model
@pytest.mark.parametrize("group", ["C1", "D1", "C3", "C8", "D6"])
def test_any_finite_group_gives_invariant_outputs(host, name, group):
    model = used(NARROW[name](host.space(group), 2, 3), 9, 9)
    assert model(images(model, 7, 10)).shape == (2, 3, 7, 10)[: 2 if name == "resnet" else 4]
    if group not in ("C1", "C3"):
        assert_exact(model, 10)


@each_model
@pytest.mark.parametrize("group", ["rot2dOnR3", pytest.param("octaOnR3", marks=pytest.mark.slow)])
def test_they_are_exact_on_volumes(name, group):
    space = getattr(ESCNN.gspaces, group)(*[4] * (group == "rot2dOnR3"))
    assert_exact(used(NARROW[name](space, 1, 2), 5, 5, 5), (6, 7, 10))


@each_model
def test_they_follow_use_basis(name):
    def settings(model):
        return {
            (getattr(layer, "basis", "harmonic"), getattr(layer, "isotropic", False))
            for _, layer, _ in convolutions(model)
        }

    space = ESCNN.space("C4")
    assert settings(NARROW[name](space, 1, 2)) == {("filtra-smooth", False)}
    for basis, isotropic in ("harmonic", False), ("filtra", True):
        with filtra_escnn.use_basis(basis, isotropic=isotropic):
            model = NARROW[name](space, 1, 2)
        assert settings(model) == {(basis, isotropic)}
        filtra_escnn.assert_equivariant(used(model, 9, 9), size=(14, 19), samples=2)


@pytest.mark.parametrize("depth", [10, 18, 34, 50, 101])
def test_a_resnet_has_its_depth_and_an_ordinary_ones_channels(depth):
    with torch.device("meta"):
        model = models.resnet(ESCNN.space("C8"), 3, None, depth)
    names = [name for name, _, _ in convolutions(model) if "skip" not in name]
    assert len(names) + 1 == depth  # The head counts as one.
    channels = [64, 128, 256, 512] if depth < 50 else [256, 512, 1024, 2048]
    assert [fields.size for fields in model.feature_types] == channels


@pytest.mark.parametrize("small_images,sides", [(True, [33, 17, 9, 5]), (False, [9, 5, 3, 2])])
def test_a_resnet_gives_its_stages_features(small_images, sides):
    model = models.resnet(ESCNN.space("C4"), 3, None, 50, 1 / 64, small_images)
    model = used(model, 9, 9)
    shapes = [tuple(stage.shape) for stage in model(images(model, 33, 33))]
    assert shapes == [(2, f.size, n, n) for f, n in zip(model.feature_types, sides, strict=True)]
    filtra_escnn.assert_equivariant(model, out_type=model.feature_types, size=14, samples=2)


def test_a_resnets_scores_are_independent():
    model = used(NARROW["resnet"](ESCNN.space("C8"), 1, 12), 9, 9)
    assert len(model.feature_types[-1]) < 12 <= len(model.head.in_type)


def test_a_unet_has_an_ordinary_ones_channels():
    with torch.device("meta"):
        model = models.unet(ESCNN.space("C8"), 3, 2, levels=5)
    widths = {layer.out_type.size for _, layer, _ in convolutions(model)}
    assert widths == {64, 128, 256, 512, 1024, 2}


@pytest.mark.parametrize("levels", [1, 2, 3, 4])
@pytest.mark.parametrize("extra", [0, 1, 2, 3, 6])
def test_tiles_equal_the_whole_image(levels, extra):
    model = used(models.unet(ESCNN.space("C2"), 1, 2, 1 / 32, levels), 9, 9)
    x = images(model, 2 * model.margin + 40 + extra, 9, batch=1)
    for turned in x, x.mT:
        assert_close(model.tiled(turned, 32), model(turned), atol=1e-12, rtol=0)


@pytest.mark.parametrize("levels", [2, 3, 4])
def test_no_smaller_margin_or_alignment_will_do(levels):
    model = used(models.unet(ESCNN.space("C2"), 1, 2, 1 / 8, levels), 9, 9)
    x, margin, step = images(model, 3 * model.margin, 8, batch=1), model.margin, model.alignment
    whole = model(x)

    def gap(cut, margin):
        return (model(x[:, :, cut:]) - whole[:, :, cut:])[:, :, margin:].abs().max()

    assert gap(step, margin) < 1e-14 < min(gap(step, margin - step), gap(step // 2, margin))


def test_the_tiles_of_a_volume_equal_the_whole():
    with filtra_escnn.use_basis("harmonic"):
        model = used(models.unet(ESCNN.gspaces.rot2dOnR3(2), 1, 1, 1 / 32, 2), 4, 4, 4)
    x = images(model, 31, 3, 28, batch=1)
    assert_close(model.tiled(x, 8), model(x), atol=1e-12, rtol=0)


def test_tiles_that_would_differ_are_refused():
    space, x = ESCNN.space("C4"), torch.randn(1, 1, 9, 9)
    model = NARROW["unet"](space, 1, 1)
    with pytest.raises(ValueError, match=r"call model.eval\(\)"):
        model.tiled(x, 4)
    with pytest.raises(ValueError, match="side=6 .* multiple of 4"):
        model.eval().tiled(x, 6)
    with filtra_escnn.use_basis("filtra", isotropic=True), pytest.raises(ValueError, match="disk"):
        NARROW["unet"](space, 1, 1).eval().tiled(x, 4)


@each_model
def test_they_train(name):
    model = NARROW[name](ESCNN.space("C4"), 1, 2)
    x, optimiser, losses = images(model, 12, 12), torch.optim.Adam(model.parameters(), 0.02), []
    target = torch.stack([x[:, 0], -x[:, 0]], 1) if name == "unet" else torch.eye(2)
    for _ in range(50):
        optimiser.zero_grad()
        losses.append((model(x) - target).square().mean())
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0] / 5
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.slow
@each_model
def test_a_training_step_is_one_graph(host, name):
    model = NARROW[name](host.space("C4"), 1, 2)
    x = images(model, 33, 18)
    actual, expected = (
        (y, torch.autograd.grad(y.sin().sum(), list(model.parameters())))
        for y in (in_one_graph(model)(x), model(x))
    )
    assert_close(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
@each_model
@pytest.mark.parametrize("algorithm", ["dense", "fourier"])
def test_one_export_takes_every_size(name, algorithm):
    model = used(NARROW[name](ESCNN.space("C4"), 1, 2), 9, 9).float()
    plain = filtra_escnn.export(model, images(model, 64, 64), algorithm=algorithm)
    for x in images(model, 64, 64), images(model, 71, 90, batch=1), images(model, 37, 40, batch=3):
        assert_close(plain(x), model(x), rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_one_export_of_a_unet_takes_every_volume():
    model = used(models.unet(ESCNN.gspaces.rot2dOnR3(2), 1, 2, 1 / 16, 2), 5, 5, 5).float()
    plain, x = filtra_escnn.export(model, images(model, 8, 10, 12)), images(model, 7, 9, 6)
    assert_close(plain(x), model(x), rtol=1e-4, atol=1e-4)


@each_model
def test_a_pickle_names_no_private_class_of_theirs(host, name):
    model = used(NARROW[name](host.space("C4"), 1, 2), 9, 9)
    saved, x = pickle.dumps(model), images(model, 9, 9)
    assert b"models._" not in saved and torch.equal(pickle.loads(saved)(x), model(x))


def stored_models(host):
    space = host.space("C4")
    built = torch.nn.ModuleDict()
    built["resnet"] = models.resnet(space, 1, 2, 10, 1 / 32)
    built["bottlenecks"] = models.resnet(space, 1, 2, 50, 1 / 128, small_images=True)
    built["unet"] = models.unet(space, 1, 2, 1 / 16, 3)
    return built


def test_the_stored_checkpoints_give_the_same_outputs(host):
    """The file is a promise: never write it again."""
    stored, built = load_file(STORED), stored_models(host).eval()
    x, outputs = stored.pop("input"), {name: stored.pop(name) for name in built}
    built.load_state_dict(stored)
    assert_close({name: built[name](x) for name in built}, outputs, rtol=1e-4, atol=1e-4)


@each_model
def test_bad_input_is_named(name):
    build, space = getattr(models, name), ESCNN.space("C4")
    for arguments, options, message in [
        ((ESCNN.space("SO2"), 1, 1), {}, r"continuous.*rot2dOnR2\(16\)"),
        ((E2CNN.space("O2"), 1, 1), {}, "continuous"),
        ((ESCNN.gspaces.rot3dOnR3(), 1, 1), {}, r"continuous.*octaOnR3\(\)"),
        (("C4", 1, 1), {}, "gspace='C4' is no gspace"),
        ((ESCNN.gspaces.no_base_space(space.fibergroup), 1, 1), {}, "is no gspace on R2"),
        ((space, 0, 1), {}, "inputs=0"),
        ((space, 1, 2.5), {}, "outputs=2.5"),
        ((space, ESCNN.mixed("C8"), 1), {}, "inputs=.* another gspace"),
        ((space, 1, E2CNN.mixed("C4")), {}, "outputs=.* another gspace"),
        ((space, 1, 1), {"width": 0}, "width=0"),
        ((space, 1, 1), {"width": 64}, "width=64"),
        ((space, 1, 1), {"depth" if name == "resnet" else "levels": 20}, "=20"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            build(*arguments, **options)
    model = NARROW[name](space, 3, 1)
    for x in torch.randn(3, 9, 9), torch.randn(1, 9, 9, 3):
        with pytest.raises(ValueError, match=r"use \[batch, 3, height, width\]"):
            model(x)
    with pytest.raises(TypeError, match="use a plain tensor"):
        model(model.in_type(torch.randn(1, 3, 9, 9)))
