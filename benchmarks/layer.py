"""The layer beside escnn's: python benchmarks/layer.py [SECTION ...]"""

import itertools
import statistics
import time
import tracemalloc
from functools import partial
from typing import Any

import torch
from shared import CPU, GROUPS, backbone_in, in_a_new_process, medians, run_sections

import filtra_escnn
from filtra_escnn._hosts.host import convolutions
from filtra_escnn._lab.models import wide_resnet
from filtra_escnn._lab.parts import Parts, equivariant_parts
from filtra_escnn._lab.steps import expand
from filtra_escnn._lab.timing import peak_bytes
from filtra_escnn._math.transforms import filter_transforms

BASES = "harmonic", "filtra", "filtra-full"
CHANNELS = 1, 128, 192, 256, 384, 512, 768


def backbone_layers(group: str, basis: str, algorithm: str = "dense") -> list[Any]:
    model = backbone_in(equivariant_parts(group), basis, algorithm)
    return [layer for _, layer, _ in convolutions(model)]


def errors() -> None:
    print("Error on the grid, float64, regular → regular, 5×5")
    for group in GROUPS:
        parts = equivariant_parts(group)
        fields = parts.features(32)
        for basis in BASES:
            layer = parts.conv(fields, fields, 5, basis=basis, dtype=torch.float64)
            print(f"  {group} {basis}: {filtra_escnn.equivariance_error(layer).on_grid:.1e}")
    for group in "C8", "C16":
        off_grid_errors(equivariant_parts(group))


def off_grid_errors(parts: Parts) -> None:
    print(f"Error of a fresh C{parts.order} layer at {360 / parts.order}°, k = 3, 5, 7")
    scalars, regular = parts.image(16), parts.features(128)
    vectors = sum([parts.vector] * 15, parts.vector)
    pairs = {
        "scalar → regular": (scalars, regular),
        "regular → regular": (regular, regular),
        "vector → vector": (vectors, vectors),
    }
    choices = [{"basis": basis} for basis in BASES]
    others = [{"basis": "filtra", "interpolation": i} for i in ("bicubic", "bilinear", "nearest")]
    cases = [*itertools.product(pairs, choices), *(("scalar → regular", o) for o in others)]
    for name, options in cases:
        ends = pairs[name]
        reports = [
            filtra_escnn.equivariance_error(parts.conv(*ends, k, **options), size=k, samples=256)
            for k in (3, 5, 7)
        ]
        figures = ", ".join(f"{report.elements[0].error:.3f}" for report in reports)
        print(f"  {name}, {' '.join(options.values())}: {figures}")


def first_build(group: str, basis: str) -> float:
    """The time to build the backbone's convolutions, over that of the same Conv2ds."""
    parts = equivariant_parts(group)
    kinds = [parts.image(1), *map(parts.features, CHANNELS[1:])]
    start = time.perf_counter()
    plain = [torch.nn.Conv2d(a, b, 5) for a, b in itertools.pairwise(CHANNELS)]
    middle = time.perf_counter()
    ours = [parts.conv(a, b, 5, basis=basis) for a, b in itertools.pairwise(kinds)]
    ratio = (time.perf_counter() - middle) / (middle - start)
    del plain, ours
    return ratio


def large_build(group: str, size: int, basis: str) -> tuple[float, float]:
    """Seconds, and the peak MB besides the weights, for 16 → 16 regular fields."""
    parts = equivariant_parts(group)
    fields = parts.fields(16)
    start = time.perf_counter()
    layer = parts.conv(fields, fields, size, basis=basis)
    seconds = time.perf_counter() - start
    if basis == "harmonic":  # A lower bound: what it keeps.
        return seconds, sum(buffer.nbytes for buffer in layer.buffers()) / 1e6
    filter_transforms.cache_clear()
    tracemalloc.start()
    in_torch = peak_bytes(lambda: parts.conv(fields, fields, size, basis=basis), CPU)
    return seconds, (tracemalloc.get_traced_memory()[1] + in_torch - layer.weights.nbytes) / 1e6


def building() -> None:
    print("Building the backbone, first time in a process, over the time of the same Conv2ds")
    for group, basis in itertools.product(GROUPS, BASES):
        repeats = 1 if basis == "harmonic" else 3
        ratios = [in_a_new_process(first_build, group, basis) for _ in range(repeats)]
        print(f"  {group} {basis}: {statistics.median(ratios):.2f}×")
    print("Building 16 → 16 regular fields")
    for (group, size), basis in itertools.product([("C36", 5), ("C16", 17)], BASES):
        seconds, megabytes = in_a_new_process(large_build, group, size, basis)
        print(
            f"  {group} k={size} {basis}: {seconds:.3f} s, {megabytes:.0f} MB besides the weights"
        )


def expansion() -> None:
    print("Filter expansion over the backbone, forward and backward")
    for group in GROUPS:
        calls = {basis: partial(expand, backbone_layers(group, basis)) for basis in BASES}
        times = medians(calls, 41)
        for basis, seconds in times.items():
            print(f"  {group} {basis}: {1e3 * seconds:.0f} ms, {times['harmonic'] / seconds:.1f}×")


@torch.no_grad()
def inference() -> None:
    print("Eval mode at batch 32, each layer's time over escnn's")
    sizes = 28, 28, 14, 14, 7, 7
    for group in GROUPS:
        contenders = {
            "escnn": backbone_layers(group, "harmonic"),
            **{name: backbone_layers(group, "filtra", name) for name in ("dense", "auto")},
        }
        ratios: dict[str, list[str]] = {"dense": [], "auto": []}
        for depth, size in enumerate(sizes):
            x = torch.randn(32, CHANNELS[depth], size, size)
            calls = {
                name: partial(layers[depth].eval(), layers[depth].in_type(x))
                for name, layers in contenders.items()
            }
            times = medians(calls, 7 if depth else 41)
            for name, row in ratios.items():
                row.append(f"{times[name] / times['escnn']:.2f}")
        for name, row in ratios.items():
            print(f"  {group} filtra, {name}: {' '.join(row)}")


def conversion() -> None:
    print("Converting a D4 WideResNet-16-8")
    parts = equivariant_parts("D4")
    model = wide_resnet(parts, parts.image(3))[0]
    for basis in "filtra-full", "harmonic":
        start = time.perf_counter()
        model, residuals = filtra_escnn.convert(model, basis)
        seconds = time.perf_counter() - start
        print(f"  to {basis}: {seconds:.1f} s, largest residual {max(residuals.values()):.1e}")


if __name__ == "__main__":
    run_sections({f.__name__: f for f in (errors, building, expansion, inference, conversion)})
