"""The diagnosis of an error off the grid, and the report over the whole circle."""

import escnn.gspaces
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import ESCNN, smooth_images, vector, with_random_bias

from filtra_escnn import assert_equivariant, equivariance_error, error_by_angle, use_basis

nn, SPACE = ESCNN.nn, ESCNN.space("C8")
IMAGE, FIELDS = ESCNN.scalars(SPACE), ESCNN.regular(SPACE, 2)


def conv(source=FIELDS, size=5, basis="filtra-smooth", **options):
    return nn.R2Conv(source, FIELDS, size, basis=basis, **options)


def bordered(isotropic):
    first = with_random_bias(conv(IMAGE, padding=2, isotropic=isotropic))
    second = conv(padding=2, isotropic=isotropic)
    return first, second, nn.ELU(FIELDS), nn.PointwiseAdaptiveAvgPool(FIELDS, 1)


def strided(isotropic):
    return conv(IMAGE), conv(stride=2, isotropic=isotropic), conv()


def pooled(cured):
    square, gaussian = (
        nn.PointwiseMaxPool(FIELDS, 3, 2),
        nn.PointwiseAvgPoolAntialiased(FIELDS, 1, 2),
    )
    return conv(IMAGE), gaussian if cured else square, conv()


def rectified(cured):  # The cure is in the images.
    return conv(IMAGE, 3), nn.ReLU(FIELDS), conv(), conv()


def coarse(cured):
    options = {} if cured else {"basis": "filtra", "interpolation": "bilinear"}
    return conv(IMAGE), conv(**options)


CASES = {
    "border": (bordered, "1", "isotropic=True", 13, 1.0),
    "stride": (strided, "1", "isotropic=True", 25, 0.5),
    "square pool": (pooled, "1", "PointwiseAvgPoolAntialiased", 21, 1.0),
    "fine detail": (rectified, "1", "smoother", 15, 0.6),
    "filter": (coarse, "1", "filtra-smooth", 15, 1.0),
}


@pytest.mark.parametrize("cause", CASES)
def test_the_culprit_is_named_and_its_cure_works(cause):
    layers, name, cure, size, sigma = CASES[cause]
    report, cured = (
        equivariance_error(nn.SequentialModule(*layers(on)), size=size, sigma=blur, samples=8)
        for on, blur in ((False, sigma), (True, 3 * sigma if cause == "fine detail" else sigma))
    )
    worst = report.culprits[0]
    assert (worst.module, worst.cause) == (name, cause) and cure in worst.cure
    assert report.diagnosis.module == name and f"model.{name} ({worst.kind}" in str(report)
    assert cured.off_grid < 0.6 * report.off_grid


def test_a_border_that_the_centre_cannot_see_is_not_blamed(host):
    fields = host.regular(host.space("C8"), 1)
    layer = with_random_bias(host.nn.R2Conv(fields, fields, 3, padding=1, basis="filtra-smooth"))
    model = host.nn.SequentialModule(layer, host.nn.PointwiseMaxPool(fields, 5, 1))
    report = equivariance_error(model, size=15, samples=8)
    assert report.culprits[0].cause == "square pool"
    assert "border" not in [culprit.cause for culprit in report.culprits]
    with pytest.raises(AssertionError, match="window is square: model.1"):
        assert_equivariant(model, size=15, samples=8, off_grid=0.05)


def test_a_small_error_has_no_diagnosis_and_code_between_modules_is_suspected():
    layer = conv(IMAGE)
    assert equivariance_error(layer, size=9, samples=4).diagnosis is None

    def model(x):
        return FIELDS(F.max_pool2d(layer(IMAGE(x)).tensor, 5, 1))

    report = equivariance_error(model, IMAGE, size=15, samples=8, sigma=1.5)
    assert not report.culprits and "code between them" in report.diagnosis.message


def test_a_volumes_square_pool_is_named():
    space = escnn.gspaces.rot2dOnR3(8)
    voxels = space.type(space.trivial_repr)
    model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.AvgPool3d(5, 2))
    (worst,) = equivariance_error(model, voxels, voxels, size=9, sigma=0.5).culprits
    assert (worst.module, worst.cause) == ("1", "square pool") and "Antialiased3D" in worst.cure


def blobs(count=6, side=21):
    """Smooth pictures in the middle of a grey background."""
    radii = np.hypot(*(np.indices((side, side)) - side // 2))
    fade = torch.from_numpy(np.exp(-((radii / 6) ** 4))).float()
    return smooth_images(1, side, count) * fade - 1


def test_the_errors_and_accuracies_are_those_of_the_formula(tmp_path):
    """The two scores are the centre of mass, which a turn by θ moves by 2 sin θ/2."""
    x, offsets = blobs(), torch.arange(21.0) - 10

    def centre(images):
        ink = (images[:, 0] + 1).square()
        return torch.stack([ink.sum(1) @ offsets, -ink.sum(2) @ offsets], 1)

    y = centre(x)
    report = error_by_angle(centre, x, y.argmax(1), in_type=IMAGE, steps=12, batch_size=4)
    halves = np.radians(report.angles) / 2
    scale = float(y.norm() / (y - y.mean(0)).norm())
    np.testing.assert_allclose(report.errors, 2 * np.sin(halves) * scale, atol=0.05)
    assert (report.accuracies[0], report.accuracies[6]) == (100, 0) and 0 < report.floor < 0.05
    assert "100.0% upright" in str(report)
    assert len(report.plot(tmp_path / "circle.png").axes) == 2
    assert (tmp_path / "circle.png").stat().st_size
    arrow = SPACE.type(vector(SPACE))
    assert max(error_by_angle(centre, x, in_type=IMAGE, out_type=arrow, steps=7).errors) < 0.05


@pytest.mark.parametrize("group", ["C16", "O2"])
def test_an_image_of_fields_turns_between_the_groups_elements(host, group):
    space = host.space(group, 0.0)
    fields = host.frequencies(space, 0, 1, 2) if group == "O2" else host.regular(space, 1)
    with use_basis("filtra-smooth"):
        layer = host.nn.R2Conv(host.scalars(space), fields, 5, padding=2, bias=False)
    report = error_by_angle(layer, blobs() + 1, steps=10)
    assert report.accuracies is None and report.errors[5] < 1e-5 < max(report.errors) < 0.1


@pytest.mark.parametrize(
    "images, labels, message",
    [
        (torch.ones(4, 1, 9, 9, dtype=torch.uint8), None, "floating-point"),
        (torch.ones(1, 1, 9, 9), None, "count of 2"),
        (torch.ones(4, 3, 9, 9), None, r"use \[count, 1\]"),
        (torch.ones(4, 1, 9, 9), torch.zeros(3), "4 class numbers"),
        (torch.ones(4, 1, 9, 9), torch.zeros(4), "one output"),
    ],
)
def test_bad_images_and_labels_are_named(images, labels, message):
    with pytest.raises((TypeError, ValueError), match=message):
        error_by_angle(conv(IMAGE), images, labels)


def squeezing_classifier(images):
    """One image gives [classes], with no axis for the batch."""
    ink = images.square().mean((1, 2, 3))
    return torch.stack([ink + 1, ink, -ink], 1).squeeze()


def test_a_last_batch_of_one_image_is_not_miscounted():
    x, labels = torch.randn(5, 1, 9, 9), torch.zeros(5, dtype=torch.long)
    report = error_by_angle(squeezing_classifier, x, labels, in_type=IMAGE, steps=4, batch_size=4)
    assert report.accuracies == (100,) * 4
    with pytest.raises(ValueError, match="3 rows for a batch of 1"):
        error_by_angle(squeezing_classifier, x, labels, in_type=IMAGE, steps=4, batch_size=1)


def test_a_constant_output_has_no_error_by_angle():
    def errors(model):
        x = torch.randn(3, 1, 9, 9)
        return error_by_angle(model, x, in_type=IMAGE, out_type="invariant", steps=4).errors

    assert np.isnan(errors(lambda x: torch.full((len(x), 2), 0.1))).all()
    assert errors(lambda x: (torch.ones(len(x)), x[:, :, 0, 0]))[1] > 0.1


def test_a_float64_model_that_returns_the_same_buffer_at_each_angle():
    buffer, x = torch.zeros(2, 1, dtype=torch.float64), torch.randn(2, 1, 9, 9)
    report = error_by_angle(
        lambda x: buffer.copy_(x[:, :, 0, 0]), x, in_type=IMAGE, out_type="invariant", steps=4
    )
    assert report.errors[1] > 0.1
