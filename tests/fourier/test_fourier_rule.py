"""The rule takes the kernel where it was measured to win, and not where it was measured to lose."""

import numpy as np
import pytest
import torch
from escnn import gspaces
from escnn.group import cyclic_group
from fourier_reference import regular_plan, why_dense
from support import ESCNN

from filtra_escnn import R2Conv, which_algorithm
from filtra_escnn._jit import runtime
from filtra_escnn._jit.compiler import AVX2, AVX512, NEON, SSE


def reason(
    order, inputs, outputs, kernel_size, batch, size, layout=torch.contiguous_format, training=True
):
    tables = (np.arange(channels).reshape(order, -1) for channels in (inputs, outputs))
    x = torch.empty(batch, inputs, size, size, memory_format=layout)
    return why_dense(
        x, regular_plan(*tables, kernel_size), (1, 1), (kernel_size // 2,) * 2, training=training
    )


@pytest.fixture(autouse=True)
def avx2(monkeypatch):
    monkeypatch.setattr(runtime, "TARGET", AVX2)


@pytest.mark.parametrize("order", [4, 8])
@pytest.mark.parametrize("narrowing", [1, 4, 8])
@pytest.mark.parametrize("inputs, outputs, size", [(128, 192, 28), (192, 256, 14), (512, 768, 7)])
def test_the_papers_backbone_takes_the_kernel(order, narrowing, inputs, outputs, size):
    assert reason(order, inputs // narrowing, outputs // narrowing, 5, 32, size) is None


@pytest.mark.parametrize(
    "layer, words",
    [
        ((4, 8, 8, 3, 1, 8), "too small"),
        ((4, 32, 32, 3, 1, 8), "too few channels or pixels"),
        ((4, 64, 64, 3, 0, 14), "too small"),
    ],
)
def test_small_layers_run_dense(layer, words):
    assert words in reason(*layer)


@pytest.mark.parametrize(
    "layer",
    [
        (4, 8, 8, 3, 32, 128),
        (8, 128, 8, 5, 2, 128),
        (4, 40, 60, 1, 64, 28),
        (4, 40, 60, 1, 64, 28, torch.channels_last),
    ],
)
def test_narrow_layers_with_many_pixels_take_the_kernel(layer):
    assert reason(*layer) is None


@pytest.mark.parametrize(
    "channels, size, training",
    [
        (512, 1, False),
        (256, 2, False),
        (256, 4, False),
        (512, 2, False),
        (1024, 2, False),
        (1024, 2, True),
    ],
)
def test_many_channels_on_few_pixels_take_the_kernel(channels, size, training):
    assert reason(4, channels, channels, 3, 1, size, training=training) is None


@pytest.mark.parametrize("target", [AVX2, AVX512], ids=lambda target: target.name)
@pytest.mark.parametrize(
    "space, fields, size, shape, algorithm",
    [
        (gspaces.rot2dOnR2(8), 4, 3, (32, 32, 32, 32), "fourier"),
        (gspaces.rot2dOnR3(8), 8, 3, (4, 64, 12, 12, 12), "fourier"),
        (gspaces.rot2dOnR3(4), 1, 1, (1, 4, 8, 8, 8), "dense"),
        (gspaces.no_base_space(cyclic_group(8)), 64, None, (256, 512), "fourier"),
        (gspaces.no_base_space(cyclic_group(8)), 8, None, (256, 64), "dense"),
    ],
    ids=str,
)
def test_every_dimension(monkeypatch, target, space, fields, size, shape, algorithm):
    monkeypatch.setattr(runtime, "TARGET", target)
    types = [ESCNN.regular(space, fields)] * 2
    cls = {2: ESCNN.nn.Linear, 4: R2Conv, 5: ESCNN.nn.R3Conv}[len(shape)]
    layer = cls(*types, *[size][: len(shape) - 2], basis="filtra-smooth")
    assert which_algorithm(layer, torch.empty(shape)).algorithm == algorithm


@pytest.mark.parametrize(
    "group, fields, layout, algorithm",
    [("D4", 2, torch.contiguous_format, "fourier"), ("C4", 1, torch.channels_last, "dense")],
)
def test_only_the_narrowest_layers_lose_at_a_long_stride(group, fields, layout, algorithm):
    types = [ESCNN.regular(ESCNN.space(group), count) for count in (fields, 4)]
    layer = R2Conv(*types, 5, stride=4, basis="filtra-smooth").eval()
    x = torch.empty(8, layer.in_type.size, 129, 129, memory_format=layout)
    with torch.no_grad():
        assert which_algorithm(layer, x).algorithm == algorithm


@pytest.mark.parametrize(
    "group, basis, fields, size, on_arm",
    [
        ("D8", "filtra-full", 16, 14, "it is faster"),
        ("C8", "filtra-smooth", 32, 14, "it is faster"),
        ("C8", "filtra-full", 32, 14, "on Arm"),
        ("C8", "filtra-smooth", 4, 56, "on Arm"),
    ],
)
def test_on_arm_only_a_large_saving_counts(monkeypatch, group, basis, fields, size, on_arm):
    fields = ESCNN.regular(ESCNN.space(group), fields)
    layer, x = R2Conv(fields, fields, 3, basis=basis), torch.empty(8, fields.size, size, size)
    assert which_algorithm(layer, x).algorithm == "fourier"
    monkeypatch.setattr(runtime, "TARGET", NEON)
    assert on_arm in which_algorithm(layer, x).reason


def test_an_x86_processor_without_avx2_runs_dense(monkeypatch):
    monkeypatch.setattr(runtime, "TARGET", SSE)
    assert "AVX2" in reason(8, 512, 512, 3, 32, 14)
