"""What `compare` adds on CUDA, here with the CPU's kernel in place of the card's."""

import json

import pytest
import torch
from commands import is_a_picture
from support import ESCNN

import filtra_escnn
from filtra_escnn._fourier.backend import Kernels
from filtra_escnn._fourier.cpu import rule
from filtra_escnn._lab.compare import fourier


@pytest.fixture(autouse=True)
def as_on_cuda(quick_compare, monkeypatch):
    monkeypatch.setattr(fourier, "DEVICES", {"cpu"})
    monkeypatch.setattr(rule, "LEAST_WORK", dict.fromkeys([False, True], 10**7))


class OwnFilter(ESCNN.nn.R2Conv):
    def expand_parameters(self):
        return super().expand_parameters()


def compared(group="C4", **options):
    """Layer 0 makes its own filter, so only layer 1 can run the Fourier convolution."""
    space = ESCNN.space(group)
    scalars, regular = ESCNN.scalars(space), ESCNN.regular(space, 2)

    def build():
        layers = OwnFilter(scalars, regular, 3), ESCNN.nn.R2Conv(regular, regular, 3)
        return ESCNN.nn.SequentialModule(*layers)

    return filtra_escnn.compare(build, (2, 1, 7, 7), device="cpu", rounds=1, **options)


def after_each_kernel(monkeypatch, action):
    solve = Kernels.solve
    monkeypatch.setattr(
        Kernels, "solve", lambda self, part, *a, **k: action(part, solve(self, part, *a, **k))
    )


def test_fourier_is_timed_and_checked_in_each_layer_that_can_run_it(monkeypatch, tmp_path):
    ran = []
    after_each_kernel(monkeypatch, lambda kernel, result: ran.append(kernel) or result)
    comparison = compared(out=tmp_path)
    saved = json.loads((tmp_path / "results.json").read_text())
    for base in saved["bases"].values():
        assert list(base["training_step_seconds"]) == ["dense", "auto", "fourier"]
        first, second = base["layers"].values()
        assert first["fourier"] is None and second["fourier"]["agrees"]
        assert 0 < second["fourier"]["gap"] < 1e-5
    assert ran.count("rows") > 2, "it ran in the checks, and not in the timings"
    assert saved["notes"] == [] and is_a_picture(tmp_path / "layers.png")
    assert "speed over 'dense'" in str(comparison) and "dense only" in str(comparison)


@pytest.mark.parametrize("faulty, error", [("y", torch.nan), ("x", 0.05), ("rows", 0.05)])
def test_one_wrong_entry_is_reported(monkeypatch, faulty, error):
    def spoil(kernel, result):
        if kernel == faulty:
            result[0, 0, 1, 1] += error * result.abs().max()
        return result

    after_each_kernel(monkeypatch, spoil)
    comparison = compared()
    assert not comparison.results["bases"]["filtra"]["layers"]["1"]["fourier"]["agrees"]
    assert "WRONG /" in str(comparison) and "layer 1 gives WRONG" in comparison.results["notes"][-1]


def test_a_kernel_that_fails_costs_no_other_figure(monkeypatch):
    after_each_kernel(monkeypatch, lambda kernel, result: 1 / 0)
    results = compared().results
    assert "division by zero" in results["notes"][0]
    assert list(results["bases"]["filtra"]["inference_seconds"]) == ["dense", "auto"]


def test_a_model_that_cannot_run_fourier_says_so():
    comparison = compared("C1")
    assert comparison.results["notes"] == [
        "No layer can run algorithm='fourier', so it is not timed."
    ]
    assert "no symmetry that is exact on the grid" in " ".join(str(comparison).split())
