"""Valid inputs on which the hosts crash or are wrong, and the inputs that only escnn has."""

import copy

import pytest
import torch
import torch.nn.functional as F
from module_cases import batch, build, gated, hosts_own_code, induced, induced_gate
from support import ESCNN, grid_error, run
from torch.testing import assert_close


def test_gnorm_batch_norm_trains_on_regular_fields(host):
    module = host.nn.GNormBatchNorm(host.regular(host.space("C8"), 2))
    y = run(module, 3 * torch.randn(8, 16, 9, 9) + 5)
    assert abs(y.mean()) < 1e-4 and abs(y.std() - 1) < 1e-2


def test_gnorm_batch_norm_of_a_large_constant_is_finite(host):
    module = host.nn.GNormBatchNorm(host.scalars(host.space("C4"), 16))
    assert run(module, 1000 * torch.rand(16, 1, 1).expand(3, 16, 7, 7)).isfinite().all()


@pytest.mark.parametrize("arrangement", ["mixed", "interleaved"])
def test_dropout_in_place_drops_what_a_copy_does(host, arrangement):
    module = build(host, "FieldDropout", arrangement)
    x = batch(module)
    torch.manual_seed(1)
    expected = run(module, x)
    module.inplace = True
    torch.manual_seed(1)
    assert run(module, x) is x and torch.equal(x, expected)


def test_dropping_every_field_gives_zeros(host):
    module = host.nn.FieldDropout(host.mixed(), 1.0)
    assert not run(module, batch(module)).any()


def test_norm_max_pool_follows_ceil_mode(host):
    module = host.nn.NormMaxPool(host.scalars(host.space("C4"), 2), 2, ceil_mode=True)
    x = batch(module).abs()
    assert torch.equal(run(module, x), F.max_pool2d(x, 2, ceil_mode=True))


def test_induced_gates_can_be_kept():
    space, kinds = induced(ESCNN)
    make = gated("InducedGatedNonLinearity1", induced_gate, drop_gates=False)
    module = make(ESCNN.nn, space.type(*kinds)).double()
    x = batch(module, dtype=torch.float64)
    gates = x[:, :6] - module.bias.repeat_interleave(2)[:, None, None]
    assert_close(run(module, x)[:, :6], gates.sigmoid())
    assert grid_error(module) < 1e-12


def test_a_merge_refuses_clouds_on_different_points():
    fields = ESCNN.mixed()
    module = ESCNN.nn.MergeModule([(ESCNN.nn.IdentityModule(fields), label) for label in "ab"])
    clouds = {label: fields(torch.randn(5, fields.size), torch.randn(5, 2)) for label in "ab"}
    with pytest.raises(AssertionError, match="different coords"):
        module(clouds)


def test_splitting_leaves_the_list_of_breaks_alone(host):
    fields, breaks = host.mixed(), [1, 3]
    x = host.nn.GeometricTensor(torch.randn(1, fields.size, 2, 2), fields)
    for _ in range(2):
        assert [part.type.size for part in x.split(breaks)] == [4, 3, 4]
    assert [part.type.size for part in x.split(None)] == [4, 1, 2, 4]


def test_gates_of_another_shape_are_refused(host):
    fields = host.mixed()
    scalars = host.scalars(fields.gspace, len(fields))
    gates = host.nn.GeometricTensor(torch.randn(1, scalars.size, 2, 2), scalars)
    x = host.nn.GeometricTensor(torch.randn(3, fields.size, 2, 2), fields)
    with pytest.raises(AssertionError, match="gates has the shape"):
        host.nn.GatedNonLinearity2((scalars, fields))(gates, x)


@pytest.mark.parametrize(
    "name", ["GroupPooling", "NormNonLinearity", "IIDBatchNorm2d", "MultipleModule"]
)
def test_a_cloud_of_points_keeps_its_coordinates(name):
    module = build(ESCNN, name, "interleaved")
    x = module.in_type(torch.randn(7, module.in_type.size), torch.randn(7, 2))
    y = copy.deepcopy(module)(x)
    with hosts_own_code(module):
        assert_close(y.tensor, module(x).tensor)
    assert y.coords is x.coords


@pytest.mark.parametrize("pixels", [(), (3, 3, 3)])
@pytest.mark.parametrize(
    "name", ["InnerBatchNorm", "GroupPooling", "NormNonLinearity", "FieldDropout", "NormPool"]
)
def test_spaces_of_other_dimensions(name, pixels):
    spaces = ESCNN.gspaces
    space = spaces.rot2dOnR3(4) if pixels else spaces.no_base_space(ESCNN.space("C4").fibergroup)
    fields = space.type(space.regular_repr, space.trivial_repr, space.regular_repr)
    planar = ESCNN.space("C4")
    flat = planar.type(planar.regular_repr, planar.trivial_repr, planar.regular_repr)
    x = torch.randn(5, fields.size, *pixels)
    torch.manual_seed(1)
    y = run(getattr(ESCNN.nn, name)(fields), x)
    torch.manual_seed(1)
    with hosts_own_code(module := getattr(ESCNN.nn, name)(flat)):
        assert_close(y.reshape(5, y.shape[1], -1, 1), run(module, x.reshape(5, fields.size, -1, 1)))
