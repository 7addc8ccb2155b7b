"""What each basis costs to build, how exact it is off the grid, and what `isotropic=True` costs.

python benchmarks/bases.py [building] [errors] [stacks] [volume_errors] [isotropic]
"""

import itertools
import math
import multiprocessing
import statistics
import time
import tracemalloc
from functools import partial

import numpy as np
import torch
from escnn import gspaces, nn
from published import NETWORKS, training_step
from shared import CPU, medians, run_sections

import filtra_escnn
from filtra_escnn._lab.parts import equivariant_parts
from filtra_escnn._lab.timing import peak_bytes
from filtra_escnn._math.bases import HARMONIC, SMOOTH, basis_names, shared_filters
from filtra_escnn._math.grid import tap_positions
from filtra_escnn._math.waves import PlaneWaves, pixel_positions

SIZES = 3, 5, 7


def regular(make_space, count: int, *arguments: int) -> nn.FieldType:
    space = make_space(*arguments)
    return space.type(*[space.regular_repr] * count)


def degrees(*each: int) -> nn.FieldType:
    space = gspaces.rot3dOnR3()
    return space.type(*map(space.irrep, each))


# name → the fields on both sides, and the kernel's size
BUILT = {
    "C8": (partial(regular, gspaces.rot2dOnR2, 32, 8), 5),
    "D8": (partial(regular, gspaces.flipRot2dOnR2, 16, 8), 5),
    "C36": (partial(regular, gspaces.rot2dOnR2, 16, 36), 5),
    "C16": (partial(regular, gspaces.rot2dOnR2, 16, 16), 17),
    "C8 about z": (partial(regular, gspaces.rot2dOnR3, 16, 8), 3),
    "octahedral": (partial(regular, gspaces.octaOnR3, 4), 3),
    "icosahedral": (partial(regular, gspaces.icoOnR3, 2), 3),
    "SO(3), degrees 0 to 2": (partial(degrees, *[0, 1, 2] * 8), 3),
}


def first_build(name: str, basis: str) -> str:
    """escnn's megabytes are only those that it keeps: tracing its memory would take too long."""
    make_fields, size = BUILT[name]
    fields = make_fields()
    cls = nn.R2Conv if fields.gspace.dimensionality == 2 else nn.R3Conv
    build = partial(cls, fields, fields, size, basis=basis)
    began = time.perf_counter()
    layer = build()
    report = f"{fields.size} channels, k={size}, {basis}: {time.perf_counter() - began:.3f} s"
    if basis == HARMONIC:
        return f"{report}, over {sum(buffer.nbytes for buffer in layer.buffers()) / 1e6:.1f} MB"
    shared_filters.cache_clear()
    tracemalloc.start()
    in_torch = peak_bytes(build, CPU) - layer.weights.nbytes
    in_numpy = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{report}, {(in_numpy + in_torch) / 1e6:.1f} MB"


def building() -> None:
    print("Building one layer in a new process: the time, and the peak memory besides the weights")
    for name, basis in itertools.product(BUILT, (HARMONIC, SMOOTH)):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(f"  {name}, {pool.apply(first_build, (name, basis))}", flush=True)


@torch.no_grad()
def error_at_45(layer: nn.R2Conv) -> float:
    """`equivariance_error`'s figure for one rotation alone: SO(2) has hundreds to go through."""
    element = layer.space.fibergroup.element(math.pi / 4, "radians")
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
    print(f"Error of a fresh layer at 45°, for the kernel sizes {SIZES}")
    parts, so2 = equivariant_parts("C8"), gspaces.rot2dOnR2(-1, maximum_frequency=6)
    every_basis = [{"basis": basis} for basis in basis_names()]
    others = [{"basis": "filtra", "interpolation": i} for i in ("bicubic", "bilinear", "nearest")]
    cases = {
        "C8, regular": (parts.features(128), every_basis + others),
        "C8, vectors": (sum([parts.vector] * 15, parts.vector), every_basis),
        "SO(2), frequencies 0 to 2": (
            so2.type(*map(so2.irrep, [0, 1, 2] * 16)),
            [{"basis": HARMONIC}, {"basis": SMOOTH}],
        ),
    }
    for name, (fields, choices) in cases.items():
        for options in choices:
            found = (error_at_45(nn.R2Conv(fields, fields, size, **options)) for size in SIZES)
            figures = ", ".join(f"{error:.3f}" for error in found)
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


def mean_error(layer: nn.R3Conv) -> float:
    """Of a layer from scalars, on plane waves like noise blurred by a voxel, at any angle."""
    np.random.seed(0)  # escnn draws its elements from this.
    waves = np.random.normal(size=(3, 400)) / np.sqrt(2)
    waves = waves[:, np.linalg.norm(waves, axis=0) < np.pi]
    kernel = layer.expand_parameters()[0].detach().flatten(2).numpy()
    kernel = kernel.reshape(len(layer.out_type), -1, *kernel.shape[1:]).swapaxes(1, 2)
    points, field = tap_positions(layer.kernel_size, 3), layer.out_type.representations[0]
    plain, squares = kernel @ np.exp(1j * points @ waves), []
    for g in (layer.space.fibergroup.sample() for _ in range(20)):
        turned = kernel @ np.exp(1j * points @ layer.space.basespace_action(g) @ waves)
        squares.append(np.linalg.norm(turned - field(g) @ plain) ** 2)
    return float(np.sqrt(np.mean(squares)) / np.linalg.norm(plain))


def volume_errors() -> None:
    print("Error of fresh SO(3) layers from scalars to one degree: ours, escnn's (weights a pair)")
    for size, highest in (3, 2), (5, 4):
        for degree in range(highest + 1):
            ends, figures = (degrees(*[0] * 16), degrees(*[degree] * 16)), []
            for basis in [SMOOTH, HARMONIC][: 1 + (degree <= 2)]:  # escnn has no higher ones.
                layer = nn.R3Conv(*ends, size, basis=basis)
                figures.append(f"{mean_error(layer):.4f} ({layer.weights.numel() // 256})")
            print(f"  k={size}, degree {degree}: {', '.join(figures)}")


def isotropic() -> None:
    print(f"What isotropic=True adds to a training step / to inference, in {SMOOTH}")
    for name, cls in NETWORKS.items():
        steps, calls = {}, {}
        for option in False, True:
            torch.manual_seed(0)
            with filtra_escnn.use_basis(SMOOTH, isotropic=option):
                model = cls(cls.usual_host, cls.fields)
            inputs, optimiser = (
                model.inputs(cls.batch, cls.size),
                torch.optim.SGD(model.parameters(), 1e-6),
            )
            steps[option] = partial(training_step, model, optimiser, inputs)
            calls[option] = partial(model, *inputs)
        training = medians(steps, rounds=5)
        for call in calls.values():
            call.func.eval()
        with torch.no_grad():
            inference = medians(calls, rounds=5)
        costs = (f"{times[True] / times[False] - 1:+.0%}" for times in (training, inference))
        print(f"  {name}: {' / '.join(costs)}", flush=True)


if __name__ == "__main__":
    sections = building, errors, stacks, volume_errors, isotropic
    run_sections({section.__name__: section for section in sections})
