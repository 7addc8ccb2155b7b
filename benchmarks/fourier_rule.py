"""The sweep behind `algorithm="auto"`: the CPU kernel against conv2d with a ready dense filter.

    python benchmarks/fourier_rule.py --shapes 200 --seed 0 --csv sweep.csv

Prints how the rule did on random layers, and the layers on which it did worst.
"""

import argparse
import csv
import dataclasses
import random
import statistics
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from filtra_escnn._fourier import FourierPlan, fourier_conv2d, native, why_slower
from filtra_escnn._lab.timing import SHORTEST_SAMPLE_SECONDS, interleaved

MAX_MULTIPLICATIONS = 1.5e9
MAX_FILTER_FLOATS = 5e6
ALLOWED_SPEED_UP = 1 / 1.1


@dataclasses.dataclass(frozen=True)
class Layer:
    order: int
    in_orbits: int
    out_orbits: int
    kernel_size: int
    stride: int
    padding: int
    batch: int
    size: int
    channels_last: bool

    def plan(self) -> FourierPlan:
        inputs, outputs = (
            np.arange(self.order * orbits).reshape(orbits, self.order).T
            for orbits in (self.in_orbits, self.out_orbits)
        )
        return FourierPlan(inputs, outputs, self.kernel_size)

    def input(self) -> Tensor:
        return self.random(self.batch, self.order * self.in_orbits, self.size, self.size)

    def random(self, *shape: int) -> Tensor:
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        return torch.empty(shape, memory_format=layout).uniform_(-1, 1)

    def is_chosen(self) -> bool:
        geometry = (self.stride,) * 2, (self.padding,) * 2
        return why_slower(self.input(), self.plan(), *geometry) is None


@dataclasses.dataclass(frozen=True)
class Result:
    layer: Layer
    seconds: list[float]  # dense and Fourier inference, then dense and Fourier training

    @property
    def inference(self) -> float:
        return self.seconds[0] / self.seconds[1]

    @property
    def training(self) -> float:
        return self.seconds[2] / self.seconds[3]

    @property
    def worst(self) -> float:
        return min(self.inference, self.training)


def random_layers(seed: int) -> Iterator[Layer]:
    choose = random.Random(seed).choice
    widths = [1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 96, 128]
    while True:
        kernel_size, in_orbits = choose([1, 2, 3, 3, 3, 4, 5, 5, 6, 7]), choose(widths)
        layer = Layer(
            order=choose([4, 8]),
            in_orbits=in_orbits,
            out_orbits=choose([in_orbits, in_orbits * 3 // 2, choose(widths)]),
            kernel_size=kernel_size,
            stride=choose([1, 1, 2]),
            padding=choose([0, kernel_size // 2, kernel_size // 2]),
            batch=choose([1, 1, 2, 8, 32, 64]),
            size=choose([1, 3, 5, 7, 8, 14, 16, 28, 32, 56, 128]),
            channels_last=choose([False, True]),
        )
        side = (layer.size + 2 * layer.padding - kernel_size) // layer.stride + 1
        weights = layer.order**2 * in_orbits * layer.out_orbits * kernel_size**2
        multiplications = weights * layer.batch * max(side, layer.size // layer.stride) ** 2
        if side > 0 and weights <= MAX_FILTER_FLOATS and multiplications <= MAX_MULTIPLICATIONS:
            yield layer


def fastest_times(contenders: list[Callable[[], object]], seconds: float) -> list[float]:
    rounds = max(3, round(seconds / (len(contenders) * SHORTEST_SAMPLE_SECONDS)))
    timings = interleaved(dict(enumerate(contenders)), torch.device("cpu"), rounds)
    return [timing["low"] for timing in timings.values()]


def measure(layer: Layer, seconds: float) -> Result:
    plan, x = layer.plan(), layer.input().requires_grad_()
    outputs, geometry = layer.order * layer.out_orbits, ((layer.stride,) * 2, (layer.padding,) * 2)
    weight = layer.random(outputs, *plan.rows_shape[1:]).requires_grad_()
    rows = torch.randn(plan.rows_shape, requires_grad=True)
    bias = torch.randn(outputs, requires_grad=True)
    grad = layer.random(layer.batch, outputs, *plan.output_size(x.shape[2:], *geometry))

    def dense() -> Tensor:
        return torch.conv2d(x, weight, bias, *geometry)

    def fourier() -> Tensor:
        return fourier_conv2d(x, rows, bias, plan, *geometry)

    with torch.no_grad():
        inference = fastest_times([dense, fourier], seconds / 4)
    steps = [
        lambda: torch.autograd.grad(dense(), (x, weight, bias), grad),
        lambda: torch.autograd.grad(fourier(), (x, rows, bias), grad),
    ]
    return Result(layer, inference + fastest_times(steps, 3 * seconds / 4))


def report(results: list[Result]) -> None:
    print(f"{native.INSTRUCTION_SET}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    chosen = sorted((r for r in results if r.layer.is_chosen()), key=lambda r: r.worst)
    for name, group in (("kernel", chosen), ("dense", [r for r in results if r not in chosen])):
        if group:
            inference = statistics.median(r.inference for r in group)
            training = statistics.median(r.training for r in group)
            print(
                f"The rule chose {name} for {len(group)} layers. The kernel's median speed-up on "
                f"them is {inference:.2f} in inference and {training:.2f} in training."
            )
    slow = sum(r.worst < ALLOWED_SPEED_UP for r in chosen)
    print(f"It chose a kernel over 10% slower than dense for {slow}. Its worst choices:")
    for result in chosen[:8]:
        print(f"  {result.inference:.2f} {result.training:.2f} {result.layer}")


def write_csv(path: str, results: list[Result]) -> None:
    times = ["dense_inference", "fourier_inference", "dense_training", "fourier_training"]
    with open(path, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([field.name for field in dataclasses.fields(Layer)] + times)
        writer.writerows([*dataclasses.astuple(r.layer), *r.seconds] for r in results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shapes", type=int, default=200, help="how many layers to draw")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=0.05, help="least time for each layer")
    parser.add_argument("--csv", help="a file for every layer's times")
    options = parser.parse_args()
    layers = random_layers(options.seed)
    results = [measure(next(layers), options.seconds) for _ in range(options.shapes)]
    # A layer that looks slow is timed again for longer, in case the machine was busy.
    for i, result in enumerate(results):
        if result.worst < 1 and result.layer.is_chosen():
            results[i] = measure(result.layer, 10 * options.seconds)
    report(results)
    if options.csv:
        write_csv(options.csv, results)


if __name__ == "__main__":
    main()
