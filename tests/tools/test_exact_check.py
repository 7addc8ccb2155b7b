"""The exact test off the grid, the list of breaks, and the cost of finding them."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from networks import small_network
from published import BEYOND_THE_PLANE
from random_networks import FAULTS, OTHER_FAULTS, PLANAR, SPATIAL, RandomNetwork
from steps import Steps
from support import ESCNN, run, vector

import filtra_escnn
from filtra_escnn import assert_equivariant, equivariance_error, models

pytestmark = [
    pytest.mark.filterwarnings("error:.*(training|proves nothing|could not be checked)"),
    pytest.mark.filterwarnings("ignore:.* is off centre"),
]
nn, SMALL = ESCNN.nn, {"size": 9, "samples": 4}
SMALLEST = {models.resnet: {"width": 0.1}, models.unet: {"width": 0.1}}
GROUPS, PLANTED = [*PLANAR, *SPATIAL], [*FAULTS, *OTHER_FAULTS]


def types(group, host=ESCNN):
    space = host.space(group)
    return host.scalars(space), host.regular(space, 2)


def conv(source, target, size=3, host=ESCNN, **options):
    options = {"padding": size // 2, "basis": "filtra-smooth", **options}
    return host.nn.R2Conv(source, target, size, **options)


def classifier(group, middle=lambda m, y: y, pool=lambda y: y.amax(2), host=ESCNN, **parts):
    """`pool` takes [batch, fields, channels]."""
    image, fields = types(group, host)

    def forward(m, x):
        y = run(m.last, middle(m, run(m.first, x).relu())).relu().mean((2, 3))
        return m.head(pool(y.unflatten(1, (2, -1))).flatten(1))

    head = torch.nn.Linear(pool(torch.ones(1, 2, fields.size // 2)).numel(), 3)
    layers = {"first": conv(image, fields, host=host), "last": conv(fields, fields, host=host)}
    return Steps(forward, **layers, head=head, **parts)


def check(model, **options):
    assert_equivariant(model, out_type="invariant", **SMALL | options)


def breaks(model, *types, **options):
    return [each[:2] for each in equivariance_error(model, *types, **SMALL | options).breaks]


@pytest.mark.slow
@pytest.mark.parametrize("group", GROUPS)
def test_random_networks_have_no_miss_and_no_false_alarm(group):
    """Under each group, one network for each fault, and as many correct ones."""
    for seed, fault in enumerate(PLANTED + [None] * len(PLANTED), 100 * GROUPS.index(group)):
        model = RandomNetwork(seed, group, fault)
        arguments, options = (model, model.image, model.out_type), {"size": 5, "samples": 4}
        if model.fault is None:
            assert_equivariant(*arguments, **options)
            continue
        report = equivariance_error(*arguments, **options)
        assert [each[:2] for each in report.breaks] == [(model.culprit, model.kind)], (seed, model)
        with pytest.raises(AssertionError, match="not equivariant"):
            report.require(1e-4)


@pytest.mark.parametrize("group", ["C3", "C5", "C7"])
def test_an_odd_group_needs_its_pool_and_takes_no_ramp(host, group):
    check(classifier(group, host=host))
    with pytest.raises(AssertionError, match=r"(?s)off the grid.*model.head .*does not pool"):
        check(classifier(group, pool=lambda y: y, host=host))
    with pytest.raises(AssertionError, match="after model.first .*before model.last .*positions"):
        check(classifier(group, lambda m, y: y * torch.linspace(0.9, 1.1, 9), host=host))


def test_a_pool_over_quarter_turns_only_fails_unless_the_grid_alone_is_checked():
    model = classifier("C8", pool=lambda y: y[..., ::2].amax(2))
    for limit in None, 10:
        with pytest.raises(AssertionError, match="does not pool over all"):
            check(model, off_grid=limit)
    check(model, off_grid=math.inf)


@pytest.mark.parametrize("size", [(9, 12), (12, 9)])
@pytest.mark.parametrize("group", ["C3", "C4"])
def test_either_side_of_a_rectangle_may_be_off_centre(group, size):
    image, fields = types(group)
    pooled = nn.SequentialModule(conv(image, fields), nn.PointwiseAvgPool(fields, 3, 2))
    assert breaks(pooled, size=size) == [("1", "off centre")]
    assert breaks(conv(image, fields, stride=2), size=size) == [("", "off centre")]


@pytest.mark.parametrize("depth", [2, 6, 12])
def test_a_correct_network_passes_and_reports_its_error_off_the_grid(depth):
    image, fields = types("C8")
    layers = [conv(image, fields)]
    for _ in range(depth - 1):
        layers += [nn.InnerBatchNorm(fields), nn.ReLU(fields), conv(fields, fields)]
    model, options = nn.SequentialModule(*layers), SMALL | {"sigma": 0.3}
    assert_equivariant(model, **options)
    report = equivariance_error(model, **options)
    assert report.exact_off_grid < 1e-4 and report.off_grid > 0.25 and report.culprits
    with pytest.raises(AssertionError, match="above 0.25"):
        assert_equivariant(model, off_grid=0.25, **options)


def test_a_fourier_nonlinearity_is_taken_as_a_steerable_layer():
    model, _ = small_network("so2-classifier", ESCNN)
    assert 0 <= equivariance_error(model, size=17, samples=2).exact_off_grid < 1e-4


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("group", ["C5", "C8"])
def test_a_convolution_that_is_wrong_off_the_grid_fails(group, transposed):
    """Under C8, its filter is one for C4."""

    class Uneven(nn.R2ConvTransposed if transposed else nn.R2Conv):
        def expand_parameters(self):
            kernel, bias = super().expand_parameters()
            return kernel * (torch.arange(len(kernel)) % 2 * 2.0)[:, None, None, None], bias

    model, (_, fields) = classifier(group), types(group)
    model.last = Uneven(fields, fields, 3, padding=1, basis="filtra-smooth")
    assert breaks(model, None, "invariant") == [("last", "filter")]
    with pytest.raises(AssertionError, match="off the grid"):
        check(model)


def test_a_dilated_layer_is_tried_on_images_as_smooth_as_its_taps_are_far_apart():
    image, fields = types("C8")
    assert_equivariant(conv(image, fields, dilation=3), **SMALL)


class OwnFilter(torch.nn.Module):
    def __init__(self, kernel):
        super().__init__()
        self.register_buffer("kernel", kernel.detach())

    def forward(self, x):
        return F.conv2d(x, self.kernel, padding=1)


@pytest.mark.parametrize("group", ["C5", "C8"])
def test_a_filter_of_ones_own_keeps_the_old_limit_and_hides_no_other_fault(group):
    _, fields = types(group)
    kernel = conv(fields, fields).expand_parameters()[0]

    def model(kernel, **options):
        return classifier(group, lambda m, y: m.own(y), own=OwnFilter(kernel), **options)

    report = equivariance_error(model(kernel), out_type="invariant", **SMALL)
    assert report.exact_off_grid is None and not report.breaks and "does not apply" in str(report)
    assert breaks(model(kernel, pool=lambda y: y), None, "invariant") == [("head", "channels")]
    wrong = model(torch.randn_like(kernel))
    assert breaks(wrong, None, "invariant") == [("own", "channels and pixels")]


def test_two_faults_together_do_not_pass_for_a_filter_of_ones_own():
    image, fields = types("C3")

    def forward(m, x):
        return m.head(F.max_pool2d(run(m.conv, x).relu(), 2).mean((2, 3)))

    for _ in range(4):
        model = Steps(forward, conv=conv(image, fields), head=torch.nn.Linear(6, 3))
        assert ("head", "channels") in breaks(model, image, "invariant", size=17)


@pytest.mark.parametrize("group", ["C5", "C8"])
@pytest.mark.parametrize("make", [models.resnet, models.unet])
def test_the_packages_models_raise_no_alarm(make, group):
    model = make(ESCNN.space(group), 1, 2, **SMALLEST[make])
    report = equivariance_error(model, size=(10, 13), samples=2)
    assert report.on_grid < 1e-4 and report.exact_off_grid < 1e-4 and not report.breaks


def test_coordinates_as_a_vector_field_are_no_break():
    space = ESCNN.space("C8")
    both = space.type(space.trivial_repr, vector(space))
    x, y = torch.meshgrid(torch.linspace(-1, 1, 9), torch.linspace(1, -1, 9), indexing="xy")

    def forward(m, image):
        return m.conv(both(torch.cat([image, torch.stack([x, y]).expand(len(image), 2, 9, 9)], 1)))

    model = Steps(forward, conv=conv(both, ESCNN.regular(space, 2)))
    report = equivariance_error(model, ESCNN.scalars(space), **SMALL)
    assert report.exact_off_grid is None and not report.breaks and report.off_grid < 0.25


@pytest.mark.parametrize("group", ["C5", "C8"])
def test_a_bare_function_and_an_export_keep_the_old_limit(group):
    image, fields = types(group)
    plain = filtra_escnn.export(conv(image, fields).eval()).requires_grad_(False)
    for model in plain, lambda x: plain(x):
        assert_equivariant(model, image, fields, **SMALL)
        assert equivariance_error(model, image, fields, **SMALL).exact_off_grid is None
    with pytest.raises(AssertionError, match="(?s)above 0.25.*does not apply"):
        assert_equivariant(lambda x: F.max_pool2d(x, 5, 1), image, image, sigma=0.5)


@pytest.mark.parametrize("offset", [0, 300])
@pytest.mark.parametrize("is_seen", [False, True])
def test_quantisation_is_not_taken_for_rounding(offset, is_seen):
    """Its noise is as large for an input that differs in the last bit as for a turned one."""
    image, _ = types("C4")

    layer = conv(image, image) if is_seen else None

    def quantised(x):
        x = run(layer, x) if is_seen else x
        noise = torch.Generator().manual_seed(hash(x.numpy().tobytes()) % 2**31)
        return offset + x + 0.01 * x.std() * torch.randn(x.shape, generator=noise)

    assert 0.005 < equivariance_error(quantised, image, image, size=9, samples=2).on_grid < 0.02
    with pytest.raises(AssertionError, match="not equivariant"):
        assert_equivariant(quantised, image, image, size=9, samples=2)


@pytest.mark.parametrize("group", ["C4", "C5"])
def test_every_break_is_listed_and_first_those_that_no_size_cures(group):
    image, fields = types(group)
    encoder = nn.SequentialModule(conv(image, fields), nn.PointwiseMaxPool(fields, 2))
    layers = [torch.nn.Conv2d(fields.size, 4, 3), torch.nn.ReLU(), torch.nn.Conv2d(4, 1, 3)]
    decoder = torch.nn.Sequential(*layers)
    model = Steps(lambda m, x: m.decoder(run(m.encoder, x)), encoder=encoder, decoder=decoder)
    report = equivariance_error(model, image, image, size=15, samples=4)
    assert [each[:2] for each in report.breaks] == [
        ("decoder.0", "channels and pixels"),
        ("decoder.2", "pixels"),
        ("encoder.1", "off centre"),
    ]
    assert report.diagnosis.sizes == () and "sizes" not in str(report)


def counted(model):
    sizes = []
    model.first.register_forward_hook(lambda m, x, y: sizes.append(y.shape[-1]))
    return model, sizes


@pytest.mark.parametrize("group", ["C4", "C5", "D8"])
def test_a_failing_check_takes_few_passes_and_sizes_wait_until_they_are_asked_for(group):
    model, sizes = counted(classifier(group, lambda m, y: F.avg_pool2d(y, 8)))
    check(model, size=16)
    passing = len(sizes)
    sizes.clear()
    report = equivariance_error(model, out_type="invariant", size=20, samples=4)
    assert set(sizes) <= {20, 3} and report.diagnosis.off_centre
    sizes.clear()
    with pytest.raises(AssertionError, match="(?s)Downsample.*diagnosis.sizes searches"):
        check(model, size=20)
    assert len(sizes) <= 2 * passing
    assert report.diagnosis.sizes == ((16, 16), (24, 24))


def test_a_report_is_pickled_without_its_model():
    image, fields = types("C4")
    layer = conv(image, fields, stride=2)
    report = equivariance_error(lambda x: layer(x), image, size=8, samples=2)
    twin = pickle.loads(pickle.dumps(report))
    assert str(twin) == str(report) and twin.diagnosis.sizes == ((7, 7), (9, 9))


def test_a_models_own_tensors_are_left_as_they_were():
    image, _ = types("C4")
    ramp, layer = torch.rand(2, 1, 5, 5), conv(image, image)
    before = ramp.clone()
    assert breaks(lambda x: layer(x) + layer(image(ramp)), image, size=5, samples=2)
    assert torch.equal(ramp, before)


@pytest.mark.parametrize("given", [True, False])
def test_a_model_of_channels_last_is_told_its_wrapper(given):
    space = ESCNN.space("C4")
    layer = conv(ESCNN.scalars(space, 3), ESCNN.regular(space, 1))
    model = Steps(lambda m, x: run(m.layer, x.permute(0, 3, 1, 2)), layer=layer)
    with pytest.raises(Exception, match=r"lambda x: model\(x.movedim\(1, -1\)\)"):
        equivariance_error(model, layer.in_type if given else None, **SMALL)
    assert_equivariant(lambda x: model(x.movedim(1, -1)), layer.in_type, **SMALL)


def test_a_model_that_swaps_its_axes_is_told_its_wrapper():
    image, fields = types("C4")
    model = Steps(lambda m, x: m.layer(image(x.transpose(2, 3) / 2)), layer=conv(image, fields))
    with pytest.raises(AssertionError, match=r"lambda x: model\(x.permute\(0, 1, 3, 2\)\)"):
        assert_equivariant(model, **SMALL)
    assert_equivariant(lambda x: model(x.permute(0, 1, 3, 2)), image, **SMALL)


def test_a_quarter_turn_crops_nothing_from_a_rectangle():
    image, fields = types("C4")
    x = torch.randn(4, 1, 17, 33)
    for model in classifier("C4"), conv(image, fields):
        errors = filtra_escnn.error_by_angle(
            model, x, out_type=getattr(model, "out_type", "invariant"), steps=8
        ).errors
        assert max(errors[::2]) < 1e-3 < min(errors[1::2])
    one_shape = filtra_escnn.error_by_angle(
        lambda x: x * torch.ones(17, 33), x, in_type=image, out_type=image, steps=4
    )
    np.testing.assert_allclose(one_shape.errors, 0, atol=1e-6)


def test_a_module_in_another_thread_is_not_conjugated():
    image, fields = types("C5")
    layer, other, x, seen = conv(image, fields), conv(image, fields), torch.randn(1, 1, 5, 5), []

    def model(y):
        with ThreadPoolExecutor(1) as pool:
            seen.append(pool.submit(run, other, x).result())
        return layer(y)

    assert_equivariant(model, image, **SMALL)
    assert all(torch.equal(y, seen[0]) for y in seen)


def test_an_error_that_no_module_shows_still_fails():
    with pytest.raises(AssertionError, match="may be rounding"):
        check(classifier("C4"), on_grid=1e-12)


@pytest.mark.parametrize("name", BEYOND_THE_PLANE)
def test_the_published_networks_beyond_the_plane_raise_no_alarm(name):
    with filtra_escnn.use_basis("filtra-smooth"):
        model = BEYOND_THE_PLANE[name]("escnn", fields=1, levels=2)
    assert_equivariant(getattr(model, "layers", model), size=model.small_size, samples=2)
