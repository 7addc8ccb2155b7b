"""Building 3-D layers, and their errors: python benchmarks/volume_layers.py [SECTION ...]"""

import time
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from escnn import gspaces, nn
from shared import kept_megabytes, peak_megabytes, run_sections

from filtra_escnn._math.grid import tap_positions

SMOOTH = "filtra-smooth"


def regular(space: gspaces.GSpace, count: int) -> nn.FieldType:
    return space.type(*[space.regular_repr] * count)


def degrees(*each: int) -> nn.FieldType:
    space = gspaces.rot3dOnR3()
    return space.type(*map(space.irrep, each))


def band_limited() -> nn.FieldType:
    space = gspaces.rot3dOnR3()
    return space.type(*[space.fibergroup.bl_regular_representation(2)] * 2)


def timed(build: Callable[[], nn.R3Conv]) -> tuple[float, nn.R3Conv]:
    began = time.perf_counter()
    layer = build()
    return time.perf_counter() - began, layer


def compare_builds(name: str, fields: nn.FieldType, stock_sizes: Iterable[int] = (3,)) -> None:
    """Ours comes first, so that it finds nothing ready. escnn is built only where that is quick."""
    builds = {size: partial(nn.R3Conv, fields, fields, size) for size in (3, 5)}
    ours = {size: timed(partial(build, basis=SMOOTH))[0] for size, build in builds.items()}
    for size, build in builds.items():
        megabytes = peak_megabytes(partial(build, basis=SMOOTH))
        line = f"  {name}, {fields.size} channels, k={size}: {ours[size]:.3f} s, {megabytes:.2f} MB"
        if size in stock_sizes:
            seconds, stock = timed(build)
            bound, theirs = "at least ", kept_megabytes(stock)
            if seconds < 1:  # Tracing its memory makes it several times slower.
                bound, theirs = "", peak_megabytes(partial(build, recompute=True))
            line += f"; escnn {seconds:.2f} s ({seconds / ours[size]:.1f}×), "
            line += f"{bound}{theirs:.1f} MB ({theirs / megabytes:.1f}×)"
        print(line, flush=True)


def building() -> None:
    print("Building a layer after its field types: the time, and the peak memory besides weights")
    compare_builds("C8 about z", regular(gspaces.rot2dOnR3(8), 16), (3, 5))
    compare_builds("octahedral", regular(gspaces.octaOnR3(), 4), (3, 5))
    compare_builds("icosahedral", regular(gspaces.icoOnR3(), 2))
    compare_builds("SO(3), degrees 0 to 2", degrees(*[0, 1, 2] * 8), (3, 5))
    compare_builds("SO(3), band-limited regular", band_limited())


def whole_cube() -> None:
    print("The same under the cube's whole group")
    compare_builds("whole cube", regular(gspaces.fullOctaOnR3(), 4))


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


def errors() -> None:
    print("Error of fresh SO(3) layers from scalars to one degree: ours, escnn's (weights a pair)")
    for size, highest in (3, 2), (5, 4):
        for degree in range(highest + 1):
            ends, figures = (degrees(*[0] * 16), degrees(*[degree] * 16)), []
            for basis in [SMOOTH, "harmonic"][: 1 + (degree <= 2)]:  # escnn has no higher ones.
                layer = nn.R3Conv(*ends, size, basis=basis)
                figures.append(f"{mean_error(layer):.4f} ({layer.weights.numel() // 256})")
            print(f"  k={size}, degree {degree}: {', '.join(figures)}")


if __name__ == "__main__":
    run_sections({section.__name__: section for section in (errors, building, whole_cube)})
