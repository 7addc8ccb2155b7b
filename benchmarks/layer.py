"""The layer beside escnn's: python benchmarks/layer.py [SECTION ...]"""

import itertools
import math
import statistics
import time
import warnings
from functools import partial

import torch
from escnn import gspaces, nn
from shared import (
    CPU,
    GROUPS,
    backbone_in,
    in_a_new_process,
    kept_megabytes,
    medians,
    peak_megabytes,
    run_sections,
)

import filtra_escnn
from filtra_escnn._hosts.host import convolutions
from filtra_escnn._lab.models import wide_resnet
from filtra_escnn._lab.parts import Parts, equivariant_parts
from filtra_escnn._lab.steps import expand
from filtra_escnn._lab.train import data, run
from filtra_escnn._lab.train.built_in import BuiltIn
from filtra_escnn._math.bases import FILTRA_BASES, basis_names
from filtra_escnn._math.waves import PlaneWaves, pixel_positions

CHANNELS = 1, 128, 192, 256, 384, 512, 768


def backbone_layers(group: str, basis: str, algorithm: str = "dense") -> list[nn.R2Conv]:
    model = backbone_in(equivariant_parts(group), basis, algorithm)
    return [layer for _, layer, _ in convolutions(model)]


def smooth_images(channels: int, size: int, seed: int) -> torch.Tensor:
    waves = PlaneWaves(1, channels, sigma=3.0, seed=seed)
    return torch.from_numpy(waves.sample(pixel_positions(size, size))).float()


@torch.no_grad()
def error_at(layer: nn.R2Conv, degrees: float) -> float:
    """`equivariance_error`'s figure for one rotation alone: SO(2) has hundreds to go through."""
    element = layer.space.fibergroup.element(math.radians(degrees), "radians")
    waves = PlaneWaves(1024, layer.in_type.size, sigma=1.0, seed=0)
    points = pixel_positions(layer.kernel_size, layer.kernel_size)
    plain, turned = (
        torch.from_numpy(waves.sample(at)).float()
        for at in (points, points @ layer.space.basespace_action(element))
    )
    parameters = layer.expand_parameters()
    expected = layer.out_type.transform_fibers(torch.conv2d(plain, *parameters), element)
    actual = torch.conv2d(layer.in_type.transform_fibers(turned, element), *parameters)
    return float((actual - expected).norm() / expected.norm())


def errors() -> None:
    print("Error on the grid, float64, regular → regular, 5×5")
    for group in GROUPS:
        parts = equivariant_parts(group)
        fields = parts.features(32)
        for basis in basis_names():
            layer = parts.conv(fields, fields, 5, basis=basis, dtype=torch.float64)
            print(f"  {group} {basis}: {filtra_escnn.equivariance_error(layer).on_grid:.1e}")
    for group in "C8", "C16":
        off_grid_errors(equivariant_parts(group))
    print("Error of a fresh SO(2) layer at 45°, frequencies 0 to 2, k = 3, 5, 7")
    space = gspaces.rot2dOnR2(-1, maximum_frequency=6)
    fields = space.type(*map(space.irrep, [0, 1, 2] * 16))
    for basis in "harmonic", "filtra-smooth":
        layers = [nn.R2Conv(fields, fields, k, basis=basis) for k in (3, 5, 7)]
        print(f"  {basis}: {', '.join(f'{error_at(layer, 45):.3f}' for layer in layers)}")


def off_grid_errors(parts: Parts) -> None:
    print(f"Error of a fresh C{parts.order} layer at {360 / parts.order}°, k = 3, 5, 7")
    scalars, regular = parts.image(16), parts.features(128)
    vectors = sum([parts.vector] * 15, parts.vector)
    pairs = {
        "scalar → regular": (scalars, regular),
        "regular → regular": (regular, regular),
        "vector → vector": (vectors, vectors),
    }
    choices = [{"basis": basis} for basis in basis_names()]
    others = [{"basis": "filtra", "interpolation": i} for i in ("bicubic", "bilinear", "nearest")]
    cases = [*itertools.product(pairs, choices), *(("scalar → regular", o) for o in others)]
    for name, options in cases:
        ends = pairs[name]
        layers = [parts.conv(*ends, k, **options) for k in (3, 5, 7)]
        figures = ", ".join(f"{error_at(layer, 360 / parts.order):.3f}" for layer in layers)
        print(f"  {name}, {' '.join(options.values())}: {figures}")


def stack_error(basis: str, has_relu: bool, seed: int) -> float:
    torch.manual_seed(seed)
    parts = equivariant_parts("C8")
    layers = []
    for source, target in itertools.pairwise([parts.image(1), *[parts.fields(8)] * 6]):
        layers.append(parts.conv(source, target, 5, basis=basis, algorithm="auto"))
        layers += [parts.relu(target)] * has_relu
    return filtra_escnn.equivariance_error(parts.chain(*layers)).off_grid


def stacks() -> None:
    print("Error off the grid of six fresh C8 layers, 5×5, median of 7 seeds: alone, with ReLU")
    for basis in basis_names():
        seeds = ([stack_error(basis, relu, seed) for seed in range(7)] for relu in (False, True))
        print(f"  {basis}: {', '.join(f'{statistics.median(errors):.3f}' for errors in seeds)}")


@torch.no_grad()
def deep_output(group: str, size: int, basis: str) -> float:
    """The median root mean square, after ten fresh layers of 8 fields with ReLU."""
    parts = equivariant_parts(group)
    fields = parts.fields(8)
    layer = parts.conv(fields, fields, size, basis=basis)
    he = partial(nn.init.generalized_he_init, layer.weights, layer.basisexpansion, cache=True)
    outputs = []
    for seed in range(41):
        torch.manual_seed(seed)
        x = smooth_images(fields.size, 10, seed)
        for _ in range(10):
            getattr(layer, "reset_parameters", he)()
            x = layer(fields(x)).tensor.relu()
        outputs.append(float(x.square().mean().sqrt()))
    return statistics.median(outputs)


def start() -> None:
    print("Ten fresh layers' output over the harmonic network's, median of 41 seeds, k = 3, 5, 7")
    for group in "C4", "C6", *GROUPS:
        harmonic, *others = (
            [deep_output(group, k, basis) for k in (3, 5, 7)] for basis in basis_names()
        )
        for basis, ours in zip(FILTRA_BASES, others, strict=True):
            ratios = (f"{a / b:.2g}" for a, b in zip(ours, harmonic, strict=True))
            print(f"  {group} {basis}: {', '.join(ratios)}")


def trained() -> None:
    print("A small C8 network, 5×5, on rotated digits: each layer's error at 45°")
    digits = data.load(None)
    network = {"task": "classification", "group": "C8", "architecture": "small"}
    network |= {"kernel_size": 5, "width": 1.0}
    for basis in basis_names():
        settings = run.Run(**network, epochs=3, batch_size=64, contender=basis)
        torch.manual_seed(settings.seed)
        model = BuiltIn(digits)(settings)
        layers = [layer for _, layer, _ in convolutions(model)]
        before = " ".join(f"{error_at(layer, 45):.3f}" for layer in layers)
        list(run.epochs(model, settings, digits, CPU))
        accuracy = run.score(model, settings, digits, digits.test, CPU)
        after = " ".join(f"{error_at(layer, 45):.3f}" for layer in layers)
        print(f"  {basis}: fresh {before}; trained {after}; accuracy {accuracy:.1f}%")


def first_build(group: str, basis: str) -> float:
    """The time to build the backbone's convolutions, over that of the same Conv2ds."""
    parts = equivariant_parts(group)
    kinds = [parts.image(1), *map(parts.features, CHANNELS[1:])]
    began = time.perf_counter()
    plain = [torch.nn.Conv2d(a, b, 5) for a, b in itertools.pairwise(CHANNELS)]
    middle = time.perf_counter()
    ours = [parts.conv(a, b, 5, basis=basis) for a, b in itertools.pairwise(kinds)]
    ratio = (time.perf_counter() - middle) / (middle - began)
    del plain, ours
    return ratio


def large_build(group: str, size: int, basis: str) -> tuple[float, float]:
    """Seconds, and the peak MB besides the weights, for 16 → 16 regular fields."""
    parts = equivariant_parts(group)
    fields = parts.fields(16)
    began = time.perf_counter()
    layer = parts.conv(fields, fields, size, basis=basis)
    seconds = time.perf_counter() - began
    if basis == "harmonic":
        return seconds, kept_megabytes(layer)
    return seconds, peak_megabytes(lambda: parts.conv(fields, fields, size, basis=basis))


def building() -> None:
    print("Building the backbone, first time in a process, over the time of the same Conv2ds")
    for group, basis in itertools.product(GROUPS, basis_names()):
        repeats = 1 if basis == "harmonic" else 3
        ratios = [in_a_new_process(first_build, group, basis) for _ in range(repeats)]
        print(f"  {group} {basis}: {statistics.median(ratios):.2f}×")
    print("Building 16 → 16 regular fields")
    for (group, size), basis in itertools.product([("C36", 5), ("C16", 17)], basis_names()):
        seconds, megabytes = in_a_new_process(large_build, group, size, basis)
        print(
            f"  {group} k={size} {basis}: {seconds:.3f} s, {megabytes:.0f} MB besides the weights"
        )


def expansion() -> None:
    print("Filter expansion over the backbone, forward and backward")
    for group in GROUPS:
        calls = {basis: partial(expand, backbone_layers(group, basis)) for basis in basis_names()}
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
            **{name: backbone_layers(group, "filtra-smooth", name) for name in ("dense", "auto")},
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
            print(f"  {group} filtra-smooth, {name}: {' '.join(row)}")


def overhead() -> None:
    print("One call on a tiny input, 16 → 16 channels of 4×4, over Conv2d's time")
    parts = equivariant_parts("C8")
    fields, x = parts.fields(2), torch.randn(1, 16, 4, 4)
    layers = {
        "escnn": parts.conv(fields, fields, 3),
        "harmonic, auto": parts.conv(fields, fields, 3, algorithm="auto"),
        **{basis: parts.conv(fields, fields, 3, basis=basis) for basis in FILTRA_BASES},
    }
    plain = torch.nn.Conv2d(16, 16, 3, padding=1)
    for mode, training in ("eval", False), ("training", True):
        with torch.set_grad_enabled(training):
            calls = {name: partial(m.train(training), fields(x)) for name, m in layers.items()}
            times = medians(calls | {"Conv2d": partial(plain, x)}, 41)
        for name, seconds in times.items():
            print(f"  {mode}, {name}: {1e6 * seconds:.0f} µs, {seconds / times['Conv2d']:.2f}×")


@torch.no_grad()
def output_changes(size: int, seed: int) -> list[float]:
    """For each FILTRA basis, of six harmonic layers with ReLU, on a smooth image."""
    torch.manual_seed(seed)
    parts = equivariant_parts("C8")
    fields = parts.fields(2)
    pairs = [(parts.conv(fields, fields, size), parts.relu(fields)) for _ in range(6)]
    model, x = parts.chain(*itertools.chain(*pairs)), fields(smooth_images(16, 33, seed))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*cannot hold these filters")
        outputs = [filtra_escnn.convert(model, basis)[0](x).tensor for basis in FILTRA_BASES]
    expected = model(x).tensor
    return [float((output - expected).norm() / expected.norm()) for output in outputs]


def conversion() -> None:
    print("The change in the output of six converted C8 layers: median and worst of 21 seeds")
    for size in 3, 5:
        by_basis = zip(*(output_changes(size, seed) for seed in range(21)), strict=True)
        for basis, changes in zip(FILTRA_BASES, by_basis, strict=True):
            print(f"  k={size} {basis}: {statistics.median(changes):.1%}, {max(changes):.1%}")
    print("Converting a D4 WideResNet-16-8")
    parts = equivariant_parts("D4")
    model = wide_resnet(parts, parts.image(3))[0]
    for basis in "filtra-full", "harmonic":
        began = time.perf_counter()
        model, residuals = filtra_escnn.convert(model, basis)
        seconds = time.perf_counter() - began
        print(f"  to {basis}: {seconds:.1f} s, largest residual {max(residuals.values()):.1e}")


if __name__ == "__main__":
    sections = errors, stacks, start, trained, building, expansion, inference, overhead, conversion
    run_sections({section.__name__: section for section in sections})
