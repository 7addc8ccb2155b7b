"""The sweep behind `algorithm="auto"`: random layers, each with both algorithms.

    python benchmarks/fourier_rule.py --shapes 200 --seed 0 --csv sweep.csv [--device cuda]

Prints how the rule did, and the layers on which it did worst.
"""

import argparse
import csv
import random
import statistics
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import torch
from layers import Case
from shared import FORMATS

import filtra_escnn
from filtra_escnn._lab.hardware import environment
from filtra_escnn._lab.steps import layer_step
from filtra_escnn._lab.timing import interleaved

MAX_MULTIPLICATIONS = 1.5e9
MAX_FILTER_FLOATS = 5e6
GPU_MULTIPLICATIONS, GPU_NUMBERS = (2e10, 6e11), 3e8
GPU_PRECISIONS = ["TF32"] * 4 + ["bfloat16"] * 3 + ["float32"]
ALLOWED_SPEED_UP = 1 / 1.1


class Result(NamedTuple):
    case: Case
    layout: str
    precision: str
    training: bool
    is_chosen: bool
    dense: float
    fourier: float

    @property
    def speed_up(self) -> float:
        return self.dense / self.fourier


def cpu_cases(seed: int) -> Iterator[tuple[Case, str, str]]:
    choose = random.Random(seed).choice
    widths = [8, 16, 16, 32, 32, 48, 64, 64, 96, 128, 192, 256, 512]
    while True:
        size, channels = choose([1, 2, 3, 3, 3, 3, 4, 5, 5, 7, 9]), choose(widths)
        case = Case(
            group=choose(["C4", "C8", "C8", "C16", "D1", "D4", "D4", "D6", "D8"]),
            channels=channels,
            size=size,
            side=choose([1, 3, 5, 7, 8, 14, 16, 28, 32, 56, 64, 128]),
            basis=choose(["filtra", "filtra-full", "filtra-smooth"]),
            batch=choose([1, 1, 2, 8, 32, 64]),
            fields=choose(["regular"] * 6 + ["mixed", "quotient", "irreps"]),
            out_channels=choose([channels, 2 * channels, choose(widths)]),
            stride=choose([1, 1, 1, 2, 2, 4]),
            padding=choose([0, size // 2, size // 2]),
            dilation=choose([1] * 7 + [2]),
            groups=choose([1] * 7 + [2]),
            transposed=choose([False] * 5 + [True]),
        )
        if (dimensions := choose([2] * 10 + [3, 3, 0])) == 3:
            group = choose(["C4", "C8", "D4", "octahedral"])
            sizes = {"size": choose([1, 3, 3, 3, 5]), "side": choose([3, 6, 8, 12, 16, 24, 32])}
            case = case._replace(group=group, dimensions=3, batch=choose([1, 1, 2, 8]), **sizes)
        elif dimensions == 0:
            case = Case(case.group, 4 * channels, 1, 1, case.basis, choose([1, 8, 64, 256, 2048]))
            case = case._replace(out_channels=4 * choose(widths), dimensions=0)
        elif case.group in ("C8", "D4") and not choose(range(8)):  # Depthwise.
            case = case._replace(groups=channels // 8, out_channels=channels, fields="regular")
        ends = {"in": "channels", "out": "out_channels"}
        if side := choose(["", "", "", "", "", "in", "in", "out"]):  # A first or a last layer.
            case = case._replace(scalars=side, **{ends[side]: case.groups * choose([1, 2, 3])})
        channels, size = case.channels, case.size
        weights = channels * case.out_channels * size**dimensions / case.groups
        pixels = case.batch * (case.side / (1 if case.transposed else case.stride)) ** dimensions
        padding = case.padding or 0
        fits = case.side + 2 * padding > case.dilation * (size - 1) and case.side > padding
        is_small = weights <= MAX_FILTER_FLOATS and weights * pixels <= MAX_MULTIPLICATIONS
        numbers = pixels * case.stride**dimensions * max(channels, case.out_channels)
        fits &= not case.transposed or (case.side - 1) * case.stride + size > 2 * padding
        if fits and is_small and numbers < 2e7:
            # With AVX2, torch 2.13's own backward pass corrupts memory on those in channels-last.
            is_narrow = min(channels, case.out_channels) < 8 * case.groups
            is_unsafe = is_narrow and size == 1 < case.stride
            yield case, choose(list(FORMATS)[: 1 if is_unsafe else 2]), "float32"


def gpu_cases(seed: int) -> Iterator[tuple[Case, str, str]]:
    """Those that the GPU kernel covers, from too small for it to a few milliseconds."""
    choose = random.Random(seed).choice
    widths = [64, 96, 128, 128, 160, 192, 256, 256, 384, 512, 768, 1024]
    while True:
        channels = choose(widths)
        case = Case(
            group=choose(["C4", "C8", "D4", "D8"]),
            channels=channels,
            size=choose([1, 3, 3, 3, 3, 5, 5, 7]),
            side=choose([4, 7, 9, 14, 17, 28, 33, 56, 64, 128, 256]),
            batch=choose([1, 4, 16, 32, 64, 128, 256, 512]),
            out_channels=choose([channels, channels, choose(widths)]),
            stride=choose([1, 1, 1, 1, 2]),
        )
        pixels, (least, most) = case.batch * case.side**2, GPU_MULTIPLICATIONS
        work = pixels * channels * case.out_channels * (case.size / case.stride) ** 2
        if least < work < most and pixels * max(channels, case.out_channels) < GPU_NUMBERS:
            yield case, choose(list(FORMATS)), choose(GPU_PRECISIONS)


CASES = {"cpu": cpu_cases, "cuda": gpu_cases}


def measure(
    case: Case, layout: str, precision: str, training: bool, device: torch.device, rounds: int
) -> Result:
    torch.backends.cudnn.allow_tf32 = precision == "TF32"
    autocast = torch.bfloat16 if precision == "bfloat16" else None
    layers = {
        name: case.layer(algorithm=name, device=device).train(training)
        for name in ("auto", "dense", "fourier")
    }
    x = case.input(layers["auto"]).to(autocast).contiguous(memory_format=case.format(layout))
    with torch.set_grad_enabled(training), torch.autocast(device.type, autocast, bool(autocast)):
        is_chosen = filtra_escnn.which_algorithm(layers.pop("auto"), x).algorithm == "fourier"
    is_first = case.scalars == "in"
    calls = {
        name: layer_step(layer, x, training, autocast, is_first) for name, layer in layers.items()
    }
    times = [timing["low"] for timing in interleaved(calls, device, rounds).values()]
    return Result(case, layout, precision, training, is_chosen, *times)


def report(results: list[Result]) -> None:
    for is_chosen, training in (True, False), (True, True), (False, False), (False, True):
        ratios = [r.speed_up for r in results if (r.is_chosen, r.training) == (is_chosen, training)]
        print(
            f"{'Training' if training else 'Inference'}, {'kernel' if is_chosen else 'dense'} "
            f"chosen: {len(ratios)} layers. The kernel's speed-up is {min(ratios):.2f} to "
            f"{max(ratios):.2f}, with a median of {statistics.median(ratios):.2f}."
        )
    chosen = sorted((r for r in results if r.is_chosen), key=lambda r: r.speed_up)
    slow = sum(r.speed_up < ALLOWED_SPEED_UP for r in chosen)
    print(f"It chose a kernel over 10% slower than dense {slow} times. Its worst choices:")
    for result in chosen[:6]:
        print(f"  {result.speed_up:.2f} {result[:4]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shapes", type=int, default=200, help="how many layers to draw")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=CASES, default="cpu")
    parser.add_argument("--csv", help="a file for every layer's times")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", message=".* is off centre")
    device = torch.device(options.device)
    print(environment(device))
    results: list[Result] = []
    for case, *formats in CASES[options.device](options.seed):
        if len(results) == 2 * options.shapes:
            break
        try:
            case.layer(algorithm="fourier", device="meta")
        except ValueError:  # No filter joins these fields, or the groups do not divide them.
            continue
        for training in False, True:
            result = measure(case, *formats, training, device, rounds=2)
            if result.is_chosen and result.speed_up < 1:  # The machine may have been busy.
                result = measure(case, *formats, training, device, rounds=10)
            results.append(result)
    report(results)
    if options.csv:
        with open(options.csv, "w", newline="") as file:
            rows = ([*result.case, *result[1:]] for result in results)
            csv.writer(file).writerows([Case._fields + Result._fields[1:], *rows])


if __name__ == "__main__":
    main()
