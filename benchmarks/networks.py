"""Whole networks, and the modules between their convolutions, beside the stock hosts.

python benchmarks/networks.py [launches] [speed] [volumes] [modules]

The stock figures come from a process that never imports filtra_escnn. That process runs this
file too, so the package is imported only inside functions.
"""

import contextlib
import functools
import inspect
import itertools
import multiprocessing
import sys
import time
import warnings
from collections.abc import Iterator
from functools import partial
from multiprocessing.pool import Pool
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from launches import unnoticed_launches
from published import BEYOND_THE_PLANE, EVERY_NETWORK, NETWORKS, Network, training_step

warnings.filterwarnings("ignore", module="escnn|e2cnn")
STOCK = "stock"
# name → (basis, algorithm)
OURS = {
    "import alone": ("harmonic", "dense"),
    "harmonic, auto": ("harmonic", "auto"),
    "filtra-full": ("filtra-full", "auto"),
    "filtra-smooth": ("filtra-smooth", "auto"),
}
CONTENDERS = STOCK, *OURS
# With the import alone, the expansions are stock's and the other modules are those of the rest.
COUNTED = STOCK, "harmonic, auto", "filtra-full", "filtra-smooth"
CHARTED = {"harmonic, auto": "the same model, converted", "filtra-smooth": 'basis="filtra-smooth"'}
CHART = Path("out/speed.png")
ROUNDS, TURNS = 21, 9
VOLUME_TURNS = 3  # A step there takes about a second.
SPIN_SECONDS = 0.03  # The idle threads of the process before keep the cores busy for about 8 ms.
PAIR = "{:.2f}× / {:.2f}×".format
SHAPES = (8, 64, 100, 100), (1, 128, 128, 128), (32, 256, 14, 14)


def build(name: str, contender: str, fields: int, levels: int | None = None) -> Network:
    cls = EVERY_NETWORK[name]
    if contender != STOCK:
        import filtra_escnn

        basis, algorithm = OURS[contender]
        with filtra_escnn.use_basis(basis, algorithm=algorithm):
            return cls(cls.usual_host, fields, levels)
    from escnn.group import _numerical

    _numerical.randomized_svd = None  # With scikit-learn's, escnn cannot build a D_N layer.
    model = cls(cls.usual_host, fields, levels)
    if "filtra_escnn" in sys.modules:
        raise RuntimeError("the stock process has imported filtra_escnn")
    return model


@functools.lru_cache(maxsize=1)
def at_full_size(name: str, contender: str) -> tuple[Network, torch.optim.Optimizer, tuple]:
    torch.manual_seed(0)
    model = build(name, contender, EVERY_NETWORK[name].fields)
    return model, torch.optim.SGD(model.parameters(), 1e-6), model.inputs(model.batch, model.size)


def step(name: str, contender: str, training: bool) -> None:
    model, optimiser, inputs = at_full_size(name, contender)
    if model.training != training:
        model.train(training)
    if training:
        return training_step(model, optimiser, inputs)
    with torch.no_grad():
        model(*inputs)


class Count(NamedTuple):
    training: int
    inference: int
    expansions: int  # The launches in inference that make filters, which stock keeps instead.
    reads: int  # Values that a training step reads back from the device.


def count(name: str, contender: str) -> Count:
    """Ours run on the meta device, away from the CPU's own routes. Stock has to read values."""
    device = "cpu" if contender == STOCK else "meta"
    levels = 2 if EVERY_NETWORK[name].dimensions == 3 else None  # Their small size has no more.
    model = build(name, contender, 2, levels).to(device)
    optimiser = torch.optim.SGD(model.parameters(), 1e-6, foreach=True)
    inputs = model.inputs(2, model.small_size, device=device)
    with unnoticed_launches() as training:
        training_step(model, optimiser, inputs)
    # A stock layer also reads tensors that are no buffers, and so would stay on the CPU.
    buffers = [buffer.untyped_storage() for buffer in model.buffers()]
    reads = sum(tensor.untyped_storage() in buffers for tensor in training.reads)
    layers = [m for m in model.eval().modules() if hasattr(m, "expand_parameters")]
    layers = [m for m in layers if not {"filter", "matrix"} & dict(m.named_buffers()).keys()]
    with torch.no_grad():
        with unnoticed_launches() as inference:
            model(*inputs)
        with unnoticed_launches() as expansions:
            for layer in layers:
                layer.expand_parameters()
    return Count(*(len(seen.operators) for seen in (training, inference, expansions)), reads)


@contextlib.contextmanager
def processes() -> Iterator[dict[str, Pool]]:
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        yield {contender: stack.enter_context(spawn.Pool(1)) for contender in CONTENDERS}


def row(label: str, cells: list[str]) -> None:
    print(f"  {label:36}" + "".join(f"{cell:>16}" for cell in cells), flush=True)


def launches() -> None:
    print("Launches in training / inference (for expansions) + values read back in training")
    row("", list(COUNTED))
    with processes() as pools:
        for name in EVERY_NETWORK:
            counts = [pools[key].apply(count, (name, key)) for key in COUNTED]
            row(name, ["{}/{} ({}) +{}".format(*each) for each in counts])


def timed_step(name: str, contender: str, training: bool) -> float:
    """The first of two steps warms the caches."""
    time.sleep(SPIN_SECONDS)
    step(name, contender, training)
    began = time.perf_counter()
    step(name, contender, training)
    return time.perf_counter() - began


def speeds_of(networks: dict[str, type[Network]]) -> np.ndarray:
    """Prints them, and returns [network, training or inference, contender of ours]."""
    print("Training / inference: the stock host's milliseconds, and the speed over it")
    row("", list(CONTENDERS))
    speeds = []
    with processes() as pools:
        for name, cls in networks.items():
            turns = VOLUME_TURNS if cls.dimensions == 3 else TURNS
            seconds = [
                [pool.apply(timed_step, (name, key, training)) for key, pool in pools.items()]
                for training, _ in itertools.product((True, False), range(turns))
            ]
            times = np.median(np.reshape(seconds, (2, turns, -1)), axis=1)
            speeds.append(times[:, :1] / times[:, 1:])
            sides = {0: "", 2: f"×{cls.size}²", 3: f"×{cls.size}³"}[cls.dimensions]
            stock = " / ".join(f"{ms:.{int(ms < 10)}f}" for ms in 1e3 * times[:, 0])
            row(f"{name}, {cls.group}, {cls.batch}{sides}", [stock, *map(PAIR, *speeds[-1])])
    return np.array(speeds)


def speed() -> None:
    speeds = speeds_of(NETWORKS)
    row("geometric mean", ["", *map(PAIR, *np.exp(np.log(speeds).mean(axis=0)))])
    draw(speeds)


def volumes() -> None:
    speeds_of(BEYOND_THE_PLANE)


def draw(speeds: np.ndarray) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.3), layout="constrained")
    panels, rows = figure.subplots(1, 2, sharex=True, sharey=True), np.arange(len(NETWORKS))
    for mode, (axes, title) in enumerate(zip(panels, ("Training", "Inference"), strict=True)):
        for shift, (name, label) in zip((-0.2, 0.2), CHARTED.items(), strict=True):
            lengths = speeds[:, mode, list(OURS).index(name)]
            bars = axes.barh(rows + shift, lengths, 0.38, label=None if mode else label)
            axes.bar_label(bars, fmt="%.1f×", padding=2, fontsize=7)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=title, xlabel="speed over escnn or e2cnn, on a CPU", xmargin=0.1)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(rows, [f"{name}, {cls.group}" for name, cls in NETWORKS.items()])
    panels[0].invert_yaxis()
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    CHART.parent.mkdir(exist_ok=True)
    figure.savefig(CHART, dpi=130)
    print(f"Wrote {CHART}")


def ratio(first: partial, second: partial) -> float:
    from shared import medians

    above, below = medians({0: first, 1: second}, ROUNDS).values()
    return above / below


def batch_norm_cost(fields, x: torch.Tensor) -> str:
    from escnn import nn

    def apply(module, input, training):
        with torch.set_grad_enabled(training):
            y = module(input)
            y = getattr(y, "tensor", y).relu_()
        if training:
            torch.autograd.grad(y, [x, *module.parameters()], y.detach())

    x.requires_grad_()
    pairs = (nn.InnerBatchNorm(fields), fields(x)), (torch.nn.BatchNorm2d(fields.size), x)
    costs = [
        ratio(*(partial(apply, module.train(training), input, training) for module, input in pairs))
        for training in (True, False)
    ]
    return " / ".join(f"{cost:.2f}" for cost in costs)


def modules() -> None:
    from escnn import gspaces, nn

    import filtra_escnn  # noqa: F401

    space = gspaces.rot2dOnR2(8)
    heading = ["×".join(map(str, shape)) for shape in SHAPES]
    uniform = [space.type(*[space.regular_repr] * (shape[1] // 8)) for shape in SHAPES]
    mixed = [space.type(*t.representations[1:], *[space.trivial_repr] * 8) for t in uniform]

    print("InnerBatchNorm's time over BatchNorm2d's, each with a ReLU: training / inference")
    row("", heading)
    for label, types, layout in [
        ("regular fields", uniform, torch.contiguous_format),
        ("regular fields, channels-last", uniform, torch.channels_last),
        ("regular and scalar fields", mixed, torch.contiguous_format),
    ]:
        inputs = [torch.randn(shape).contiguous(memory_format=layout) for shape in SHAPES]
        row(label, list(map(batch_norm_cost, types, inputs)))

    print("Speed over the host's own forward pass, in inference on NCHW")
    row("", heading)
    for label, make in {
        "PointwiseMaxPool 2×2": lambda t: nn.PointwiseMaxPool(t, 2),
        "PointwiseMaxPool 3×3, stride 2": lambda t: nn.PointwiseMaxPool(t, 3, 2, 1),
        "PointwiseMaxPoolAntialiased 2×2": lambda t: nn.PointwiseMaxPoolAntialiased(t, 2),
        "GroupPooling": nn.GroupPooling,
    }.items():
        cells = []
        for fields, shape in zip(uniform, SHAPES, strict=True):
            module, x = make(fields).eval(), fields(torch.randn(shape).relu())
            stock = partial(inspect.unwrap(type(module).forward), module, x)
            with torch.no_grad():
                cells.append(f"{ratio(stock, partial(module.forward, x)):.1f}×")
        row(label, cells)


if __name__ == "__main__":
    from shared import run_sections

    run_sections({section.__name__: section for section in (launches, speed, volumes, modules)})
