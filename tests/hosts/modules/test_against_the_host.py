"""Each new forward pass against the one that it replaces, in every use."""

import copy
import functools
import itertools
import re
from collections import Counter
from unittest import mock

import pytest
import torch
from module_cases import (
    ARRANGEMENTS,
    PATCHED,
    POINTS,
    VOLUMES,
    batch,
    build,
    exists,
    hosts_own_code,
    on_each_host,
)
from support import E2CNN, ESCNN, HOSTS, relative_gap, run
from torch.utils._pytree import tree_flatten_with_path, tree_structure
from uses import HOOKED, PLAINLY, USES, WATCHED, gradients, step

from filtra_escnn._hosts.modules.batch_norms import field_norm
from filtra_escnn._jit import runtime

EVERY_MODULE = on_each_host(PATCHED)
LAYOUTS = {
    "contiguous": lambda x: x,
    "channels-last": lambda x: x.movedim(1, -1).contiguous().movedim(-1, 1),
    "cropped": lambda x: x[:, :, 1:, 1:],
    "transposed": lambda x: x.transpose(2, 3),
}
FORMATS = list(LAYOUTS)[:2]
# The modules that give large inputs to the compiled kernels, with the kernel that they call.
KERNELS = {
    "InnerBatchNorm": "batch_norm",
    "InnerBatchNorm-untracked": "batch_norm",
    "PointwiseMaxPool": "max_pool",
    "PointwiseMaxPoolAntialiased": "max_pool",
    "PointwiseAvgPool": "resample",
    "R2Upsampling": "resample",
}
LARGE = {2: (32, 33), 3: (9, 10, 12)}  # At these sides, two regular fields reach the library.
built = functools.cache(build)


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """With many, the library would want more planes to resample."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)


def outcome(use, module, x):
    torch.manual_seed(1)
    return use(module, x.detach().requires_grad_()), module.state_dict()


def assert_same(actual, expected, tolerance, case):
    """Each tensor is held to its own largest value, since a gradient's entries cancel."""
    assert tree_structure(actual) == tree_structure(expected), case
    pairs = zip(tree_flatten_with_path(actual)[0], tree_flatten_with_path(expected)[0], strict=True)
    for (path, ours), (_, theirs) in pairs:
        scale = (
            max(1, theirs.detach().nan_to_num().abs().max())
            if torch.is_tensor(theirs) and theirs.numel()
            else 1
        )
        message = functools.partial("{}, at {}: {}".format, case, path)
        options = {"rtol": 0, "atol": float(tolerance * scale), "equal_nan": True, "msg": message}
        torch.testing.assert_close(ours, theirs, **options)


def kernels_that_match(use, host, name, arrangement, layout):
    module = built(host, name, arrangement)
    large = LARGE.get(module.in_type.gspace.dimensionality)
    x = torch.randn(2, module.in_type.size, *large) if name in KERNELS else batch(module)
    # Ties and zero norms have gradients of their own. Through samples, a zero gets either sign.
    x = LAYOUTS[layout](x if "Fourier" in name else x.relu())
    with mock.patch.object(runtime, "run", wraps=runtime.run) as kernel:
        actual = outcome(USES[use], copy.deepcopy(module), x)
    # Under autocast the blur and the samples are bfloat16. The hosts' other products may raise.
    is_cast = name in KERNELS or "Fourier" in name
    reference = step if use == "autocast" and not is_cast else PLAINLY.get(use, USES[use])
    with hosts_own_code(module):
        expected = outcome(reference, copy.deepcopy(module), x)
    if use == "second derivatives" and re.search("NormPool|NormNonLinearity", name):
        # Where a field is zero, the hosts' are NaN.
        pairs = zip(actual[0], expected[0], strict=True)
        expected = tuple(ours.where(its.isnan(), its) for ours, its in pairs), expected[1]
    tolerance = 2e-2 if use == "autocast" else 2e-5
    assert_same(actual, expected, tolerance, (host.name, arrangement, layout))
    return {call.args[0] for call in kernel.call_args_list}


def cases(name):
    """Only a module with several routes is worth every combination."""
    if name.startswith("InnerBatchNorm"):
        hosts = itertools.cycle(HOSTS.values())
        return [(next(hosts), a, f) for f in FORMATS for a in ARRANGEMENTS]
    other = E2CNN if exists(E2CNN, name) else ESCNN
    return [(ESCNN, "uniform", FORMATS[0]), (other, "interleaved", FORMATS[1])]


def marks(name):
    """The modules whose route depends on the call are always tested in every use."""
    return [] if name in KERNELS or name.startswith(("Inner", "GroupPooling")) else pytest.mark.slow


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("name", [pytest.param(name, marks=marks(name)) for name in PATCHED])
def test_every_use(name, use):
    for host, arrangement, layout in cases(name):
        kernels = kernels_that_match(use, host, name, arrangement, layout)
        is_norm = name.startswith("InnerBatchNorm")
        if use in WATCHED or (is_norm and use in HOOKED):
            assert not kernels
        elif name in KERNELS and (is_norm or layout == "contiguous"):
            assert KERNELS[name] in kernels


@EVERY_MODULE
def test_every_arrangement_and_layout(host, name):
    for arrangement in ARRANGEMENTS:
        for layout in LAYOUTS if arrangement == "mixed" else FORMATS:
            kernels_that_match("steps, then inference", host, name, arrangement, layout)


# escnn's own code for the others runs only on the plane.
ANYWHERE = [name for name in PATCHED if not name.startswith(("GNorm", "GatedNonLinearity2"))]


@on_each_host(ANYWHERE, [VOLUMES])
def test_volumes(host, name):
    for layout, arrangement in zip(FORMATS, ("uniform", "interleaved"), strict=True):
        kernels = kernels_that_match("steps, then inference", host, name, arrangement, layout)
        if name in KERNELS and layout == "contiguous":
            assert KERNELS[name] in kernels


@pytest.mark.parametrize("name", [name for name in KERNELS if "-" not in name])
@pytest.mark.slow
def test_every_use_of_the_kernels_on_volumes(name):
    for use in USES:
        kernels = kernels_that_match(use, VOLUMES, name, "uniform", "contiguous")
        assert not (kernels and use in WATCHED)


@pytest.mark.parametrize("name", ["NormPool", "NormNonLinearity"])
def test_the_second_derivative_of_a_zero_norm_is_finite(name):
    module = built(ESCNN, name, "uniform")
    x = batch(module).relu().requires_grad_()
    assert USES["second derivatives"](module, x)[0].isfinite().all()


@pytest.mark.parametrize("name", [name for name in PATCHED if name not in ANYWHERE])
def test_where_the_host_raises_a_volume_and_a_point_are_treated_as_an_image(name):
    def outputs(host, x):
        torch.manual_seed(1)
        return run(build(host, name, "mixed"), x).flatten(1)

    x = batch(built(VOLUMES, name, "mixed"))
    assert_same(outputs(VOLUMES, x), outputs(ESCNN, x.flatten(2, 3)), 1e-5, "volumes")
    x = x[:, :, :1, :1, 0]
    assert_same(outputs(POINTS, x.flatten(1)), outputs(ESCNN, x), 1e-5, "points")


# There, escnn's InnerBatchNorm raises. test_repaired_modules.py has it.
@on_each_host([name for name in ANYWHERE if not name.startswith("Inner")], [POINTS])
def test_no_base_space(host, name):
    kernels_that_match("steps, then inference", host, name, "interleaved", "contiguous")


@pytest.mark.parametrize("layout", FORMATS)
@pytest.mark.parametrize(
    "name", [name for name in PATCHED if "BatchNorm" in name and "-" not in name]
)
def test_statistics_of_many_pixels_are_as_accurate_as_the_hosts(name, layout):
    module = built(ESCNN, name, "uniform")
    x = LAYOUTS[layout](torch.randn(8, module.in_type.size, 96, 96).relu())

    def results(dtype):
        copied = copy.deepcopy(module).to(dtype)
        y, _, gradients = step(copied, x.to(dtype).requires_grad_())
        statistics = [v for k, v in copied.state_dict().items() if k.endswith("running_var")]
        return y, gradients[0], *statistics

    ours = results(torch.float32)
    with hosts_own_code(module):
        stock = results(torch.float32)
    # The hosts' own code does not take float64 in every norm.
    for actual, hosts, exact in zip(ours, stock, results(torch.float64), strict=True):
        assert relative_gap(hosts, exact) < 1e-4
        assert relative_gap(actual, exact) < max(relative_gap(hosts, exact), 3e-7)


@pytest.mark.parametrize("sides", [(), (1, 1), (2, 3), (5, 6), (3, 3, 3)])
def test_fourier_elu_on_any_number_of_pixels(sides):
    group = ESCNN.gspaces.rot2dOnR2(-1).fibergroup
    spaces = {0: ESCNN.gspaces.no_base_space(group), 2: ESCNN.space("SO2")}
    space = spaces.get(len(sides)) or ESCNN.gspaces.rot2dOnR3(-1)
    module = ESCNN.nn.FourierELU(space, 3, group.bl_irreps(2), N=12)
    x = torch.randn(2, module.in_type.size, *sides, requires_grad=True)
    y, _, gradients = step(module, x)
    with hosts_own_code(module):
        assert_same((y, gradients), step(module, x)[::2], 2e-6, sides)
    assert y.is_contiguous()


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_field_norm_follows_its_formula(arrangement):
    """Only escnn's forks have the module. `IIDBatchNorm2d` holds the same tensors."""
    module = built(ESCNN, "IIDBatchNorm2d", arrangement)

    def field_by_field(module, x):
        parts, seen, state = [], Counter(), module.state_dict(keep_vars=True)
        for field, start in zip(module.in_type, module.in_type.fields_start, strict=True):
            y, name = x[:, start : start + field.size].movedim(1, -1), field.name
            bias, weight = 0, state[f"{name}_weight"][seen[name]]
            if name in ("regular", "irrep_0,0"):
                y = y - y.detach().mean(-1, keepdim=True)
                bias = state[f"{name}_change_of_basis"] @ state[f"{name}_bias"][seen[name]]
            deviation = (y.detach().square().mean(-1, keepdim=True) + module.eps).sqrt()
            parts.append((y / deviation * weight + bias).movedim(-1, 1))
            seen[name] += 1
        return torch.cat(parts, 1).contiguous()

    x = batch(module, requires_grad=True)
    assert_same(step(module, x, field_norm), step(module, x, field_by_field), 2e-5, arrangement)


@EVERY_MODULE
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_the_dtype_is_kept(host, name, dtype):
    module = copy.deepcopy(built(host, name, "interleaved"))
    x = batch(module).to(dtype)
    torch.manual_seed(1)
    y = run(copy.deepcopy(module).to(dtype), x)
    torch.manual_seed(1)
    with hosts_own_code(module):
        expected = run(module, x.float())
    assert y.dtype == dtype
    tolerance = 1e-5 if dtype == torch.float64 else 3e-2
    assert (y - expected).norm() < (0.2 if "NormMax" in name else tolerance) * expected.norm()


@EVERY_MODULE
def test_autocast_and_an_in_place_change_of_the_output(host, name):
    for arrangement in "uniform", "interleaved":
        module = copy.deepcopy(built(host, name, arrangement))
        x = batch(module, requires_grad=True)
        with torch.autocast("cpu"):
            y = run(module, x.bfloat16())
        assert y.dtype == torch.bfloat16
        y.relu_().sum().backward()
        assert x.grad.isfinite().all() and x.grad.any()


@EVERY_MODULE
def test_a_wrong_input_is_named(host, name):
    module = built(host, name, "mixed")
    wrong = host.scalars(host.space("C2"), module.in_type.size)
    message = None if name.startswith(("Multiple", "GatedNonLinearity2")) else "input (is|has)"
    for input in batch(module), host.nn.GeometricTensor(batch(module), wrong):
        with pytest.raises(AssertionError, match=message):
            module(input)


@EVERY_MODULE
def test_an_input_may_be_overwritten_wherever_the_host_allows_it(host, name):
    def residual(module, x):
        input = x.clone()
        y = run(module, input)
        input += y.mean()
        return gradients(module, x, input)

    for arrangement in ARRANGEMENTS:
        module = built(host, name, arrangement)
        x = batch(module)
        try:
            with hosts_own_code(module):
                expected = outcome(residual, copy.deepcopy(module), x)
        except RuntimeError as error:
            assert "modified by an inplace operation" in str(error)
            continue
        assert_same(outcome(residual, copy.deepcopy(module), x), expected, 2e-5, arrangement)
