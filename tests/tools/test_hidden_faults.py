"""Faults that a fresh model hides from a measurement, and sound models that must raise no alarm."""

import copy
import re
import warnings

import numpy as np
import pytest
import torch
from networks import NETWORKS, small_network
from steps import Steps
from support import ESCNN, run

import filtra_escnn
from filtra_escnn import assert_equivariant, equivariance_error

pytestmark = pytest.mark.filterwarnings("error:.*(training|proves nothing|could not be checked)")
SPACE = ESCNN.space("C4")
IMAGE, FIELDS = ESCNN.scalars(SPACE), ESCNN.regular(SPACE, 2)


def conv(source=FIELDS, basis="filtra-smooth", **options):
    return ESCNN.nn.R2Conv(source, FIELDS, 3, padding=1, basis=basis, **options)


class Classifier(torch.nn.Module):
    """Its features shrink with depth, until a norm has seen data."""

    def __init__(self, depth, stride=1, norm=ESCNN.nn.InnerBatchNorm, basis="filtra-smooth"):
        super().__init__()
        layers = [conv(IMAGE, basis, stride=stride)]
        for _ in range(depth):
            layers += [norm(FIELDS), ESCNN.nn.ReLU(FIELDS), conv(FIELDS, basis)]
        self.body = ESCNN.nn.SequentialModule(*layers, ESCNN.nn.GroupPooling(FIELDS))
        self.head = torch.nn.Linear(2, 10)

    def forward(self, x):
        return self.head(run(self.body, x).mean(dim=(2, 3)))


@pytest.mark.parametrize("norm", [ESCNN.nn.InnerBatchNorm, ESCNN.nn.IdentityModule])
def test_a_deep_fresh_classifier_does_not_hide_behind_its_bias(norm):
    with pytest.raises(AssertionError, match=r"(?s)not equivariant.*body\.0 .*off centre"):
        assert_equivariant(Classifier(27, stride=2, norm=norm), size=8, samples=4)


@pytest.mark.parametrize(
    "depth,dtype,options",
    [
        (27, torch.float32, {}),
        (50, torch.float32, {}),
        (50, torch.float64, {"basis": "harmonic"}),
        (20, torch.float32, {"norm": ESCNN.nn.IdentityModule}),
    ],
)
def test_a_sound_deep_model_passes(depth, dtype, options):
    model = copy.deepcopy(Classifier(depth, stride=2, **options))  # Stock layers share their bases.
    assert_equivariant(model.to(dtype), size=9, samples=4)


def test_a_fresh_norm_sees_statistics_and_a_used_one_keeps_its_own(host):
    seen = []
    fields = host.regular(host.space("C4"), 1)

    def forward(m, x):
        seen.append(y := run(m.norm, x / 50 + 3))
        return y

    model = Steps(forward, norm=host.nn.InnerBatchNorm(fields))
    equivariance_error(model, fields, fields, size=9)
    assert abs(seen[-1].mean()) < 0.5 < seen[-1].std() < 2
    for name, buffer in model.named_buffers():
        if "running_var" in name:
            buffer.fill_(0.01)
    equivariance_error(model, fields, fields, size=9)
    assert seen[-1].mean() > 10


@pytest.mark.parametrize("group,kind", [("C4", "on_grid"), ("C3", "off_grid")])
def test_a_constant_term_does_not_shrink_the_error(group, kind):
    scalars = ESCNN.scalars(ESCNN.space(group))
    bare, offset = (
        getattr(equivariance_error(lambda x, c=c: x.roll(1, 3) + c, scalars, scalars, size=5), kind)
        for c in (0, 1e4)
    )
    assert offset == pytest.approx(bare, rel=0.01) and bare > 0.25


@pytest.mark.parametrize(
    "function",
    [
        torch.zeros_like,
        lambda x: 1 + 1e-8 * x.roll(1, 3),
        lambda x: (1e3 * x.roll(1, 3).abs().mean(dim=(2, 3))).tanh(),
    ],
)
def test_a_constant_output_proves_nothing(function):
    report = equivariance_error(function, IMAGE, "invariant", size=5)
    assert report.is_constant and np.isnan(report.on_grid) and "proves nothing" in str(report)
    with pytest.raises(AssertionError, match="hardly depends on the input.*proves nothing"):
        assert_equivariant(function, IMAGE, "invariant", size=5)


def test_one_constant_output_of_several_is_named():
    with pytest.warns(UserWarning, match=r"output\[1\] hardly depends"):
        assert_equivariant(lambda x: (x, torch.ones(len(x), 1)), IMAGE, IMAGE, size=5)


def test_a_constant_centre_proves_nothing_off_the_grid():
    scalars, ring = ESCNN.scalars(ESCNN.space("C8")), torch.ones(5, 5)
    ring[2, 2] = 0
    with pytest.warns(UserWarning, match="off the grid, the central pixel of output hardly"):
        assert_equivariant(lambda x: ring * x, scalars, scalars, size=5)


def test_what_float32_drowns_is_measured_in_float64():
    def faint(shift):
        return Steps(lambda m, x: 1 + 1e-9 * run(m.conv, x).roll(shift, 3), conv=conv(IMAGE))

    assert_equivariant(faint(0), size=5)
    assert equivariance_error(faint(1), size=5).on_grid > 0.5


def test_a_model_that_ignores_contrast_is_not_constant():
    assert_equivariant(lambda x: x / x.std(dim=(2, 3), keepdim=True), IMAGE, IMAGE, size=5)


def around(middle, **parts):
    def forward(m, x):
        return run(m.last, middle(m, run(m.first, x)))

    return Steps(forward, first=conv(IMAGE), last=conv(), **parts)


def warned_of(model):
    with pytest.warns(UserWarning, match="once training moves") as caught:
        assert_equivariant(model, size=9, samples=4)
    return re.search(r"moves (.*?)\. ", str(caught[0].message))[1].split(", ")


@pytest.mark.parametrize(
    "norm,names",
    [
        (torch.nn.BatchNorm2d(8), ["weight", "bias", "running_mean", "running_var"]),
        (torch.nn.BatchNorm2d(8, affine=False), ["running_mean", "running_var"]),
        (torch.nn.GroupNorm(2, 8), ["weight", "bias"]),
    ],
    ids=str,
)
def test_torchs_norms_on_regular_fields_are_named(norm, names):
    model = around(lambda m, y: m.norm(y), norm=norm)
    assert warned_of(model) == [f"norm.{name}" for name in names]


@pytest.mark.parametrize(
    "norm,axis,remedy",
    [
        (torch.nn.GroupNorm(2, 8), 1, "filtra_escnn.nn.GroupNorm"),
        (torch.nn.InstanceNorm2d(8, affine=True), 1, "filtra_escnn.nn.InstanceNorm"),
        (torch.nn.LayerNorm(8), -1, "filtra_escnn.nn.LayerNorm"),
        (torch.nn.RMSNorm(8), -1, "filtra_escnn.nn.RMSNorm"),
        (torch.nn.BatchNorm2d(8), 1, "the host's InnerBatchNorm"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_remedy_is_named_before_training_and_after(norm, axis, remedy):
    model = around(lambda m, y: m.norm(y.movedim(1, axis)).movedim(axis, 1), norm=norm)
    with pytest.warns(UserWarning, match=f"once training.* use {remedy}.$"):
        assert_equivariant(model, size=5, samples=2)
    torch.nn.init.normal_(norm.weight)
    with pytest.raises(AssertionError, match=f"breaks in.* use {remedy}"):
        assert_equivariant(model, size=5, samples=2)


def test_only_the_parameters_that_will_break_it_are_named():
    model = around(lambda m, y: m.gain * y + m.position + m.frozen)
    model.gain = torch.nn.Parameter(torch.ones(1))
    model.position = torch.nn.Parameter(torch.zeros(9, 9))
    model.frozen = torch.nn.Parameter(torch.zeros(9, 9), requires_grad=False)
    assert warned_of(model) == ["position"]


def test_a_zero_that_hides_a_broken_branch_is_named():
    gate = ESCNN.nn.R2Conv(FIELDS, FIELDS, 1, bias=False, initialize=False, basis="filtra")
    assert warned_of(around(lambda m, y: y + run(m.gate, y.roll(1, 3)), gate=gate)) == [
        "gate.weights"
    ]


def test_sound_norms_raise_no_alarm():
    class Centring(torch.nn.Module):
        """It keeps a mean for each channel, and updates those of a field alike."""

        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.zeros(8, 1, 1))

        def forward(self, y):
            if self.training:
                self.mean = y.unflatten(1, (2, 4)).mean((0, 2, 3, 4)).repeat_interleave(4)
                self.mean = self.mean[:, None, None]
            return y - self.mean

    for norm in ESCNN.nn.IIDBatchNorm2d(FIELDS), ESCNN.nn.GNormBatchNorm(FIELDS):
        assert_equivariant(around(lambda m, y: run(m.norm, y), norm=norm), size=5, samples=4)
    assert_equivariant(around(lambda m, y: m.norm(y.relu()), norm=Centring()), size=5, samples=4)


@pytest.mark.parametrize("name", NETWORKS)
def test_the_published_networks_raise_no_alarm(name):
    model, _ = small_network(name, ESCNN)
    options = {"size": 20 if name == "narrow-classifier" else model.small_size}
    if name == "actor-critic":
        move = model.space.type(model.space.irrep(1, 1))
        options = {"size": [16, None], "in_type": [model.image, model.action]}
        options["out_type"] = {"move": move, "grip": "invariant", "value": "invariant"}
    report = equivariance_error(model, samples=2, **options)
    assert report.on_grid < 1e-5 and report.exact_off_grid < 1e-4 and not report.breaks


def test_the_model_and_the_random_state_are_left_alone():
    model = around(lambda m, y: m.norm(y) * torch.rand(()), norm=torch.nn.BatchNorm2d(8))
    before, state = {k: v.clone() for k, v in model.state_dict().items()}, torch.get_rng_state()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert_equivariant(model, IMAGE, FIELDS, size=5, samples=2)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), state)
    assert model.norm.training and model.norm.momentum == 0.1


def under(group, middle, **makers):
    """As `around`, under any group. Each part is made from the field type."""
    space = ESCNN.space(group)
    image, fields = ESCNN.scalars(space), ESCNN.regular(space, 2)
    model = around(middle, **{name: make(fields) for name, make in makers.items()})
    model.first, model.last = (
        ESCNN.nn.R2Conv(source, fields, 3, padding=1, basis="filtra") for source in (image, fields)
    )
    return model


@pytest.mark.parametrize("group", ["C3", "C5", "C8"])
def test_a_fresh_norm_is_named_under_every_group(group):
    model = under(group, lambda m, y: m.norm(y), norm=lambda t: torch.nn.BatchNorm2d(t.size))
    names = "weight", "bias", "running_mean", "running_var"
    assert warned_of(model) == [f"norm.{name}" for name in names]


@pytest.mark.parametrize("group", ["C4", "C5"])
def test_a_branch_behind_a_tiny_layer_scale_is_named(group):
    def scale(fields):
        return filtra_escnn.nn.Modulation(fields, layer_scale=1e-6)

    def model(branch, then):
        return under(group, lambda m, y: y + run(m.scale, then(m, y)), scale=scale, branch=branch)

    broken = model(
        lambda t: torch.nn.Conv2d(t.size, t.size, 3, padding=1), lambda m, y: m.branch(y)
    )
    with pytest.warns(UserWarning, match=r"moves scale.weight\. .*in model.branch \(Conv2d\)"):
        assert_equivariant(broken, size=9, samples=4)
    assert_equivariant(model(ESCNN.nn.ReLU, lambda m, y: run(m.branch, y)), size=9, samples=4)


@pytest.mark.parametrize("group", ["C4", "C5"])
def test_dropout_of_single_channels_is_named(group):
    def check(middle, drop):
        assert_equivariant(under(group, middle, drop=drop), size=5, samples=2)

    with pytest.warns(UserWarning, match=r"in training.*model.drop \(Dropout2d\).*FieldDropout"):
        check(lambda m, y: m.drop(y), lambda t: torch.nn.Dropout2d(0.1))
    with pytest.warns(UserWarning, match="dropout will break it"):
        check(lambda m, y: torch.nn.functional.dropout2d(y, 0.1, m.training), ESCNN.nn.ReLU)
    for sound in torch.nn.Dropout(0.5), torch.nn.Dropout2d(0.0):
        check(lambda m, y: m.drop(y), lambda t, sound=sound: sound)
    for sound in ESCNN.nn.FieldDropout, ESCNN.nn.PointwiseDropout:
        check(lambda m, y: run(m.drop, y), sound)
    assert_equivariant(torch.nn.Dropout2d(), IMAGE, IMAGE, size=5, samples=2)


def test_a_trial_that_raises_is_not_taken_for_a_pass():
    def needs_labels(m, y):
        return m.norm(y) if not m.norm.training else y.labels

    def needs_zeros(m, y):
        return y + m.position if not m.position.any() else y.moved

    with pytest.warns(UserWarning, match="buffers could not be checked.*labels"):
        norm = torch.nn.BatchNorm2d(8, affine=False)
        assert_equivariant(around(needs_labels, norm=norm), size=5, samples=2)
    model = around(needs_zeros)
    model.position = torch.nn.Parameter(torch.zeros(5, 5))
    with pytest.warns(UserWarning, match="does to position could not be checked"):
        assert_equivariant(model, size=5, samples=2)
