import tracemalloc

import numpy as np
import pytest
import torch
from steps import Steps
from support import ESCNN, grid_error, run, vector

import filtra_escnn
from filtra_escnn import assert_equivariant, equivariance_error
from filtra_escnn._math.waves import PlaneWaves, pixel_positions


class Tensors(torch.nn.Module):
    def __init__(self, module, then=lambda y: y):
        super().__init__()
        self.module, self.then = module, then

    def forward(self, x):
        return self.then(run(self.module, x))


def pointwise(host, group="D8", **options):
    fields = host.mixed(group)
    return host.nn.R2Conv(fields, fields, 1, basis="filtra-full", dtype=torch.float64, **options)


@pytest.mark.parametrize("size", [9, 10, (7, 10)])
def test_an_exact_model_scores_zero_at_every_angle(host, size):
    report = equivariance_error(pointwise(host), size=size)
    assert len(report.elements) == 15 and sum(e.on_grid for e in report.elements) == 7
    assert report.on_grid < 1e-12 and report.off_grid < 1e-12


def test_an_even_output_of_a_strided_layer(host):
    report = equivariance_error(pointwise(host, stride=2), size=11)
    assert report.on_grid < 1e-12 and report.off_grid < 1e-12


def test_an_off_centre_stride_shows(host):
    layer = host.layer(stride=2)
    assert equivariance_error(layer, size=32).on_grid > 0.5
    assert equivariance_error(layer, size=33).on_grid < 1e-6
    with pytest.raises(AssertionError, match="rotation by"):
        assert_equivariant(layer, size=32)
    assert grid_error(ESCNN.layer(stride=2, dtype=torch.float64), size=32) > 1


@pytest.mark.parametrize("size,known", [(3, 0.052), (5, 0.049), (7, 0.035)])
@pytest.mark.slow
def test_the_harmonic_basis_scores_its_known_errors(size, known):
    space = ESCNN.space("C8")
    layer = ESCNN.nn.R2Conv(ESCNN.scalars(space, 8), ESCNN.regular(space, 32), size)
    for side in size, size + 1, size + 2:
        error = equivariance_error(layer, size=side, samples=256).off_grid
        assert error == pytest.approx(known, rel=0.1)


def test_plain_tensors_take_the_types_that_are_given(host):
    layer = pointwise(host)
    model = Tensors(layer)
    assert equivariance_error(model, layer.in_type, layer.out_type, size=5).off_grid < 1e-12
    scalars = host.scalars(layer.space, layer.out_type.size)
    assert equivariance_error(model, layer.in_type, scalars, size=5).on_grid > 0.5
    with pytest.raises(ValueError, match="out_type has 1 channels"):
        equivariance_error(model, layer.in_type, host.scalars(layer.space))


def test_pooling_over_the_image_does_not_see_its_corners():
    layer = pointwise(ESCNN, bias=False)
    model = Tensors(layer, lambda y: y.square().mean(dim=(1, 2, 3))[:, None])
    report = equivariance_error(model, layer.in_type, "invariant")
    assert report.on_grid < 1e-12 and report.off_grid < 1e-3


def test_a_function_and_the_direction_of_y(host):
    def gradient(x):
        d_row, d_x = torch.gradient(x, dim=(2, 3))
        return torch.cat([d_x, -d_row], dim=1)

    space = host.space("D8", axis=0.0)
    types = host.scalars(space), host.nn.FieldType(space, [vector(space)])
    assert_equivariant(gradient, *types, sigma=4, off_grid=0.02)
    with pytest.raises(AssertionError):
        assert_equivariant(lambda x: gradient(x).flip(1), *types)


def test_after_a_restriction_only_the_subgroup_counts(host):
    layer = pointwise(host)
    model = host.nn.SequentialModule(layer, host.nn.RestrictionModule(layer.out_type, (1, 2)))
    report = equivariance_error(model, size=5)
    assert len(report.elements) == 3 and max(report.on_grid, report.off_grid) < 1e-12


def test_a_continuous_group_is_sampled(host):
    for space in host.rotations(-1, maximum_frequency=4), host.dihedral(-1, maximum_frequency=4):
        report = equivariance_error(host.nn.R2Conv(host.scalars(space), host.scalars(space, 4), 5))
        assert report.on_grid < 1e-5 < report.off_grid < 0.2


def test_the_model_is_left_as_it_was(host):
    fields = host.regular(host.space("C4"), 1)
    model = host.nn.SequentialModule(
        host.nn.R2Conv(fields, fields, 3), host.nn.InnerBatchNorm(fields)
    )
    before = {key: value.clone() for key, value in model.state_dict().items()}
    assert equivariance_error(model) == equivariance_error(model)
    assert model.training
    torch.testing.assert_close(model.state_dict(), before)


def test_nan_is_not_equivariant():
    layer = ESCNN.layer()
    layer.weights.data[0] = np.nan
    with pytest.raises(AssertionError, match="nan"):
        filtra_escnn.assert_equivariant(layer)


def test_types_come_from_the_layers_that_run_first_and_last(host):
    space = host.space("D4")
    vectors, wide = host.nn.FieldType(space, [vector(space)]), host.regular(space, 2)
    parts = {  # Made in another order than they run.
        "pool": host.nn.GroupPooling(wide),
        "conv": host.nn.R2Conv(vectors, wide, 3, basis="filtra"),
        "head": torch.nn.Linear(2, 5),
        "mix": torch.nn.Linear(16, 16),
    }

    def model(then, before=lambda x: x):
        return Steps(lambda m, x: then(m, run(m.conv, before(x))), **parts)

    for then in (
        lambda m, y: y,
        lambda m, y: y.relu().mean(dim=(2, 3)),
        lambda m, y: m.head(run(m.pool, y).mean(dim=(2, 3))),
        lambda m, y: {"features": y, "map": run(m.pool, y)},
    ):
        report = equivariance_error(model(then), size=7)
        assert len(report.elements) == 7 and report.on_grid < 1e-5
    assert equivariance_error(model(lambda m, y: y.roll(1, 1)), size=7).on_grid > 0.5

    with pytest.raises(TypeError, match="out_type=None.*'invariant'"):
        equivariance_error(model(lambda m, y: m.mix(y.mean(dim=(2, 3)))), size=7)
    with pytest.raises(TypeError, match=r"out_type\[1\]=None"):
        equivariance_error(model(lambda m, y: (run(m.pool, y), y.mean(dim=(2, 3)))), size=7)
    with pytest.raises(TypeError, match="in_type=None"):
        equivariance_error(model(lambda m, y: y, before=lambda x: x.flip(1)), size=7)
    with pytest.raises(TypeError, match="in_type=None"):
        equivariance_error(torch.relu)


def test_several_inputs_and_outputs(host):
    layer = pointwise(host)
    fields = layer.in_type

    def critic(m, image, action):
        y = m.layer(host.nn.GeometricTensor(image + action[:, :, None, None], fields))
        value = y.tensor.square().mean(dim=(1, 2, 3))
        return y, {"small": y.tensor[:, :, ::2, ::2], "value": value, "note": None}

    model, options = Steps(critic, layer=layer), {"size": [11, None], "samples": 4}
    out_type = None, {"small": fields, "value": "invariant"}
    report = equivariance_error(model, [fields, fields], out_type, **options)
    assert report.on_grid < 1e-12 and report.off_grid < 0.01

    scalars = host.scalars(layer.space, fields.size)
    assert equivariance_error(model, [fields, scalars], out_type, **options).on_grid > 0.5
    wrong = None, {"small": scalars, "value": "invariant"}
    assert equivariance_error(model, [fields, fields], wrong, **options).on_grid > 0.5
    with pytest.raises(ValueError, match=r"out_type\[2\] matches no output"):
        equivariance_error(model, [fields, fields], (*out_type, fields), **options)
    with pytest.raises(ValueError, match="one for each input"):
        equivariance_error(model, [fields, fields], out_type, size=[11])


def test_each_output_answers_to_its_own_group(host):
    layer = pointwise(host)
    restrict = host.nn.RestrictionModule(layer.out_type, (1, 2))
    model = Steps(lambda m, x: (m.restrict(x), m.layer(x)), layer=layer, restrict=restrict)
    report = equivariance_error(model, size=5)
    assert len(report.elements) == 15 and max(report.on_grid, report.off_grid) < 1e-12


@pytest.mark.parametrize(
    "space",
    [ESCNN.space("D4"), ESCNN.space("D1"), ESCNN.rotations(-1), ESCNN.dihedral(-1)],
    ids=str,
)
def test_a_linear_layer_alone_and_inside_a_model(space):
    group = space.fibergroup
    field = space.basespace_action
    fields, flat = space.type(field, field), ESCNN.gspaces.no_base_space(group).type(field, field)
    conv, linear = ESCNN.nn.R2Conv(fields, fields, 3), ESCNN.nn.Linear(flat, flat)
    assert equivariance_error(linear).on_grid < 1e-5

    def model(then):
        def forward(m, x):
            return m.linear(flat(then(m.conv(x).tensor.mean(dim=(2, 3)))))

        return Steps(forward, conv=conv, linear=linear).eval()

    assert equivariance_error(model(lambda y: y), size=9).on_grid < 1e-5
    assert "before model.linear" in str(equivariance_error(model(torch.relu), size=9))


@pytest.mark.parametrize("base", ["plain", "geometric"])
@pytest.mark.parametrize("given", [True, False])
@pytest.mark.parametrize("place", ["first", "last"])
def test_a_mistake_in_forward_is_raised_as_it_is(host, base, given, place):
    layer = host.layer()

    def forward(m, x):
        x = host.nn.GeometricTensor(x, m.layer.in_type) if base == "plain" else x
        return m.lyaer(x) if place == "first" else m.layer(x).lyaer

    with pytest.raises(AttributeError, match="lyaer"):
        equivariance_error(Steps(forward, layer=layer), layer.in_type if given else None)


def test_a_mistake_late_in_a_loop_is_raised_as_it_is():
    model = torch.nn.Sequential(ESCNN.layer(), Steps(lambda m, x: len(3)))
    with pytest.raises(TypeError, match="has no len"):
        equivariance_error(model)


def test_a_train_method_that_returns_nothing(host):
    class Forgetful(Tensors):
        def train(self, mode=True):
            super().train(mode)

    assert equivariance_error(Forgetful(host.layer()), size=5).on_grid < 1e-5


def test_tf32_is_off_while_measuring_and_then_as_it_was(request):
    def settings():
        matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
        if hasattr(cudnn, "conv"):
            return matmul.fp32_precision == "tf32", cudnn.conv.fp32_precision == "tf32"
        return matmul.allow_tf32, cudnn.allow_tf32

    torch.backends.cuda.matmul.allow_tf32 = True
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", False))
    seen, scalars = set(), ESCNN.scalars(ESCNN.space("C4"))
    equivariance_error(lambda x: seen.add(settings()) or x, scalars, scalars, size=3)
    with pytest.raises(ZeroDivisionError):
        equivariance_error(lambda x: 1 / 0, scalars)
    assert seen == {(False, False)} and settings() == (True, True)
    assert torch.backends.cuda.matmul.allow_tf32 and torch.backends.cudnn.allow_tf32


def test_the_waves_are_those_of_their_definition():
    waves = PlaneWaves(2, 3, sigma=1.0, seed=0)
    grid = (pixel_positions(5, 8) - [0.5, 2]) @ np.array([[0.6, 0.8], [0.8, -0.6]])
    phases = np.einsum("skx,hwx->skhw", waves.frequencies, grid)
    each = np.concatenate([np.cos(phases), np.sin(phases)], axis=1)
    expected = np.einsum("sck,skhw->schw", waves.amplitudes, each)
    np.testing.assert_allclose(waves.sample(grid), expected, atol=1e-13)


def test_a_large_image_needs_the_memory_of_a_few_batches():
    scalars, batch = ESCNN.scalars(ESCNN.space("C2")), 8 * 1025**2 * 4
    equivariance_error(torch.relu, scalars, scalars, size=3)
    tracemalloc.start()
    report = equivariance_error(torch.relu, scalars, scalars, size=1025, samples=8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert report.on_grid < 1e-6 and peak < 4 * batch


@pytest.mark.parametrize("given", [True, False])
def test_a_model_of_clips_is_told_how_to_be_measured(given):
    def forward(m, clips):
        batch, frames, channels, height, width = clips.shape
        return run(m.layer, clips.flatten(0, 1))

    model = Steps(forward, layer=ESCNN.layer())
    in_type = model.layer.in_type if given else None
    with pytest.raises(
        (ValueError, TypeError), match=r"(?s)shape \(\d+, 11, 5, 5\).*model\(x\[:, None\]\)"
    ):
        equivariance_error(model, in_type, size=5)
    with pytest.raises(ValueError, match=r"size=\(3, 5, 5\)"):
        equivariance_error(model, in_type, size=(3, 5, 5))
    assert equivariance_error(lambda x: model(x[:, None]), model.layer.in_type).on_grid < 1e-5


def test_an_output_is_moved_before_it_is_cast():
    class OnMps(torch.Tensor):
        """As there, a cast to float64 writes nothing, even on the way to the CPU."""

        @classmethod
        def __torch_function__(cls, function, types, given=(), named=None):
            result = super().__torch_function__(function, types, given, named)
            if isinstance(result, torch.Tensor) and result.dtype == torch.float64:
                return torch.zeros(result.shape, dtype=result.dtype)
            return result.as_subclass(torch.Tensor) if function is torch.Tensor.cpu else result

    scalars = ESCNN.scalars(ESCNN.space("C4"))
    report = equivariance_error(lambda x: x.roll(1, 3).as_subclass(OnMps), scalars, scalars, size=5)
    assert report.on_grid > 0.5


def test_a_model_that_returns_the_same_buffer_each_time():
    scalars, buffer = ESCNN.scalars(ESCNN.space("C4")), torch.zeros(2, 1)
    corner = Steps(lambda m, x: buffer.copy_(x[:, :, 0, 0]))
    assert equivariance_error(corner, scalars, "invariant", size=5, samples=2).on_grid > 0.5


def test_a_complex_output_is_not_judged_by_its_real_part():
    scalars = ESCNN.scalars(ESCNN.space("C4"))
    with pytest.raises(TypeError, match="output is complex.*real and imaginary"):
        assert_equivariant(lambda x: torch.complex(x, x.roll(1, 3)), scalars, scalars, size=5)


def test_a_classifier_without_its_pool_is_told_what_to_pass():
    space = ESCNN.space("C4")
    conv = ESCNN.nn.R2Conv(ESCNN.scalars(space), ESCNN.regular(space, 1), 3)
    head = torch.nn.Linear(4, 3)
    model = Steps(lambda m, x: m.head(run(m.conv, x).amax((2, 3))), conv=conv, head=head)
    with pytest.raises(TypeError, match="for a classifier, pass out_type='invariant'"):
        assert_equivariant(model, size=5)
    with pytest.raises(AssertionError, match="does not pool"):
        assert_equivariant(model, out_type="invariant", size=5)
