"""A fast export's consecutive stages as one native call, against the same stages one by one."""

import copy
import functools
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from fourier_reference import running
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ESCNN, ROOT, with_random_bias
from torch.testing import assert_close

from filtra_escnn import export
from filtra_escnn._jit import runtime
from filtra_escnn._jit.compiler import runnable_targets
from filtra_escnn._native import runs
from filtra_escnn._native.channelwise import Channelwise, Concatenation, GroupMaximum, Selection
from filtra_escnn._native.pools import CompiledPool
from filtra_escnn._native.runs import NativeRun

nn, CLOSE = ESCNN.nn, {"atol": 2e-5, "rtol": 1e-4}


class Everything(torch.nn.Module):
    """It has each kind of stage, and returns an inner value too."""

    def __init__(self):
        super().__init__()
        space = ESCNN.space("C4")
        self.image, one, two = (
            ESCNN.scalars(space, 3),
            ESCNN.regular(space, 2),
            ESCNN.regular(space, 4),
        )

        def layer(cls, *arguments, **options):
            return with_random_bias(cls(*arguments, basis="filtra-smooth", **options))

        self.first = nn.SequentialModule(
            layer(nn.R2Conv, self.image, one, 3, padding=1), nn.ELU(one, inplace=True)
        )
        self.inner = nn.SequentialModule(
            nn.PointwiseMaxPool(one, 2),
            nn.InnerBatchNorm(one),
            nn.ReLU(one),
            layer(nn.R2ConvTransposed, one, one, 4, stride=2, padding=1),
            nn.ReLU(one),
        )
        self.merge = layer(nn.R2Conv, two, one, 1)
        self.last = nn.SequentialModule(
            layer(nn.R2ConvTransposed, one, one, 3, padding=1),
            nn.PointwiseAvgPoolAntialiased(one, 0.6, 2),
            nn.R2Upsampling(one, 2),
            nn.PointwiseAvgPool(one, 2),
            nn.GroupPooling(one),
        )
        for name, tensor in self.inner[1].state_dict().items():
            if "num_batches" not in name and tensor.is_floating_point():
                tensor.uniform_(0.5, 2)

    def forward(self, x):
        skip = self.first(self.image(x))
        y = self.merge(nn.tensor_directsum([self.inner(skip), skip])) + skip
        return self.last(y).tensor, y.tensor


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return Everything().eval().requires_grad_(False)


@pytest.fixture(scope="module")
def exported(model):
    return export(model, torch.randn(2, 3, 12, 12), algorithm="auto")


@pytest.fixture
def quick(exported):
    return copy.deepcopy(exported)


@pytest.fixture
def calls(monkeypatch):
    names, run = [], runtime.run
    monkeypatch.setattr(runtime, "run", lambda *a, **k: names.append(a[0]) or run(*a, **k))
    return names


@pytest.mark.parametrize("shape", [(1, 3, 12, 12), (3, 3, 8, 22), (1, 3, 70, 150)], ids=str)
@pytest.mark.parametrize("threads", [1, 3])
def test_a_whole_network_is_one_call(model, quick, shape, threads, calls, monkeypatch):
    expected = model(x := torch.randn(shape))
    monkeypatch.setattr(runtime, "TARGET", runtime.TARGET._replace(checked=True))
    monkeypatch.setattr(runtime, "threads_for", lambda values: threads)
    quick(x), calls.clear()
    assert_close(quick(x), expected, **CLOSE)
    assert calls == ["run"]


OTHER_WAYS = {
    "channels-last": lambda m, x: m(x.contiguous(memory_format=torch.channels_last)),
    "float64": lambda m, x: [y.float() for y in m.double()(x.double())],
    "with a gradient": lambda m, x: m(x.requires_grad_()),
    "trainable": lambda m, x: m.requires_grad_()(x),
    "compiled": lambda m, x: torch.compile(m, backend="eager", fullgraph=True)(x),
}


@pytest.mark.parametrize("way", OTHER_WAYS)
def test_what_a_run_cannot_take_goes_one_by_one(model, quick, way, calls):
    x = torch.randn(2, 3, 8, 10)
    quick(x), calls.clear()
    outputs = OTHER_WAYS[way](quick, x)
    assert "run" not in calls
    assert_close(list(outputs), list(model(x)), **CLOSE, check_stride=False)
    assert outputs[0].requires_grad == (way in ("with a gradient", "trainable"))


def test_a_hook_on_a_layer_is_called(quick):
    seen = []
    quick.conv2d.register_forward_hook(lambda module, inputs, y: seen.append(y.shape))
    quick(torch.randn(1, 3, 8, 8))
    assert seen == [(1, 8, 8, 8)]


def test_an_edit_of_any_tensor_is_seen(quick, calls):
    x = torch.randn(1, 3, 8, 8)
    for parameter in quick.parameters():
        before = quick(x)
        parameter.data.add_(0.5)
        after = quick(x)
        assert calls[-1] == "run" and not torch.equal(before[0], after[0])
        assert_close(after, quick(x.clone().requires_grad_()), **CLOSE)


def test_outputs_are_fresh_and_threads_stay_apart(model, quick):
    inputs = [torch.randn(1, 3, 16, 2 * n) for n in range(8, 20)] * 3
    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(quick, inputs))
    assert_close(outputs, list(map(model, inputs)), **CLOSE)
    assert len({y.data_ptr() for pair in outputs for y in pair}) == 2 * len(inputs)


def test_its_memory_is_reused_and_does_not_grow(quick):
    def held(side):
        quick(torch.randn(1, 3, side, side))
        (memory,) = quick.run_0._memory
        return memory

    largest = held(64)
    assert all(held(side) is largest for side in range(40, 66, 2))
    assert len(quick.run_0._cases) == runs.MOST_CASES
    assert held(600).numel() > 16 * held(8).numel()


def test_values_share_memory_once_they_are_dead():
    chain = NativeRun([[i] for i in range(9)], [9])
    x = torch.randn(1, 4, 64, 64)
    assert torch.equal(chain([Channelwise(None, "relu")] * 9, x)[0], x.relu())
    assert chain._memory[0].numel() < 2.1 * x.numel()


@settings(max_examples=40)
@given(st.data(), st.integers(1, 2))
def test_any_wiring_gives_what_its_stages_do_one_by_one(data, batch):
    values, stages, wiring = [torch.randn(batch, 2, 5, 7), torch.randn(batch, 4, 5, 7)], [], []
    for _ in range(data.draw(st.integers(1, 9))):
        taken = data.draw(st.lists(st.integers(0, len(values) - 1), min_size=1, max_size=3))
        channels = values[taken[0]].shape[1]
        singles = [
            Channelwise((torch.randn(channels), torch.randn(channels)), "elu"),
            CompiledPool("max", (3, 3), (1, 1), (1, 1), (1, 1), False),
            Selection((channels - 1, 0, 0)),
            *[GroupMaximum(2)] * (channels % 2 == 0),
        ]
        stages.append(Concatenation() if len(taken) > 1 else data.draw(st.sampled_from(singles)))
        wiring.append(taken)
        values.append(stages[-1](*(values[i] for i in taken)))
    outputs = sorted({len(values) - 1, data.draw(st.integers(2, len(values) - 1))})
    run = NativeRun(wiring, outputs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runtime, "TARGET", runtime.TARGET._replace(checked=True))
        assert_close(run(stages, *values[:2]), [values[i] for i in outputs], **CLOSE)
    assert run._memory


@pytest.mark.parametrize("target", runnable_targets(), ids=lambda target: target.name)
def test_elu_and_the_group_maximum_to_the_last_bits(target, monkeypatch):
    monkeypatch.setattr(runtime, "TARGET", target)
    special = torch.tensor([0, torch.nan, torch.inf, -torch.inf, -1e30, -88, -104, 3])
    x = torch.cat([special, -torch.logspace(-30, 2, 9992)]).view(1, 2, 50, 100)
    run = NativeRun([[0], [0]], [1, 2])
    elu, largest = run([Channelwise(None, "elu"), GroupMaximum(2)], x)
    assert run._memory
    assert_close(
        elu, torch.nn.functional.elu(x.double()).float(), rtol=4e-7, atol=0, equal_nan=True
    )
    assert_close(largest, x.amax(1, keepdim=True), rtol=0, atol=0, equal_nan=True)


HALVING = CompiledPool("max", (2, 2), (2, 2), (0, 0), (1, 1), False)


@functools.cache
def stage_of(group, kernel_size, stride, padding):
    fields = ESCNN.mixed(group)
    layer = nn.R2Conv(fields, fields, kernel_size, padding, stride, basis="filtra-smooth")
    x = torch.randn(2, fields.size, kernel_size + 4, kernel_size + 4)
    return export(with_random_bias(layer), x, algorithm="fourier").conv2d, fields.size


@settings(max_examples=40)
@given(
    st.sampled_from([("C4", 3, 1, 1), ("C8", 3, 1, 0), ("D4", 1, 1, 0), ("C4", 5, 2, 2)]),
    st.tuples(st.integers(1, 5), st.integers(4, 70), st.sampled_from([4, 5, 17, 34, 700])),
    st.booleans(),
    st.sampled_from(runnable_targets()[:2]),
    st.integers(1, 3),
)
def test_a_pool_is_taken_as_its_layer_is_stored(layer, shape, rectifies, target, threads):
    stage, channels = stage_of(*layer)
    stage.description["rectifies"] = rectifies
    x, run = torch.randn(shape[0], channels, *shape[1:]), NativeRun([[0], [1]], [2])
    x[-1, :, -1, -1] = x[0, :, 0, 1] = torch.nan
    with running(target._replace(checked=True), threads):
        (y,) = run([stage, HALVING], x)
        assert_close(y, torch.max_pool2d(stage(x), 2), **CLOSE, equal_nan=True)
    (prepared,) = run._cases.values()
    assert len(prepared.program.steps) == 1


@pytest.mark.parametrize("wiring, outputs", [([[0], [1]], [1, 2]), ([[0], [1], [1]], [2, 3])])
def test_a_layers_output_is_kept_if_more_than_the_pool_needs_it(wiring, outputs):
    stage, channels = stage_of("C4", 3, 1, 1)
    stages, x = [stage, HALVING, HALVING][: len(wiring)], torch.randn(2, channels, 9, 12)
    values, run = [x, stage(x), *[HALVING(stage(x))] * 2], NativeRun(wiring, outputs)
    assert_close(run(stages, x), [values[i] for i in outputs], **CLOSE)
    assert run._memory


def test_fields_are_disentangled_within_the_run(calls):
    fields = ESCNN.regular(ESCNN.space("C8"), 2)
    restriction = nn.RestrictionModule(fields, 4)
    disentangling = nn.DisentangleModule(restriction.out_type)
    first, last = (nn.R2Conv(f, f, 3, basis="filtra") for f in (fields, disentangling.out_type))
    model = nn.SequentialModule(first, restriction, disentangling, last).eval()
    quick = export(model, x := torch.randn(2, 16, 9, 9), algorithm="auto")
    expected = model(fields(x)).tensor
    quick(x), calls.clear()
    assert_close(quick(x), expected, **CLOSE)
    assert calls == ["run"]


def sampling_network(function="p_elu", frequency=2):
    space = ESCNN.space("SO2")
    image, irreps = ESCNN.scalars(space, 1), space.fibergroup.bl_irreps(frequency)
    sampling = nn.FourierPointwise(space, 2, irreps, function=function, out_irreps=irreps[:2], N=40)
    return nn.SequentialModule(
        nn.R2Conv(image, sampling.in_type, 5, basis="filtra-smooth"),
        sampling,
        nn.R2Conv(sampling.out_type, image, 3, basis="filtra-smooth"),
    ).eval()


@pytest.mark.parametrize("function", ["p_elu", "p_relu", "p_tanh"])
def test_a_sampled_nonlinearity_stays_in_the_run(function, calls):
    model, x = sampling_network(function), torch.randn(3, 1, 11, 16)
    quick = export(model, torch.randn(1, 1, 9, 9), algorithm="auto")
    for each in x, x[:1]:
        quick(each), calls.clear()
        assert_close(quick(each), model(model.in_type(each)).tensor, **CLOSE)
        assert (calls[0] == "run") == (function != "p_tanh")
    for parameter in quick.parameters():
        parameter.data.mul_(1.5)
    assert_close(quick(x), quick(x.clone().requires_grad_()), **CLOSE)


def test_a_saved_file_holds_no_memory(quick):
    def size():
        torch.save(quick, file := io.BytesIO())
        return file.tell()

    before = size()
    quick(torch.randn(1, 3, 200, 200))
    assert size() == before


@pytest.mark.parametrize("name", ["fast_export_run.pt", "fast_export_sampled.pt"])
def test_a_stored_file(name, calls):
    quick, x, expected = torch.load(ROOT / "tests/format_2" / name, weights_only=False)
    assert_close(quick(x), expected, **CLOSE)
    assert calls[-1] == "run"
