"""Whole networks beside the stock hosts.

python benchmarks/networks.py [speed] [volumes]

The stock figures come from a process that never imports filtra_escnn. That process runs this
file too, so the package is imported only inside functions.
"""

import contextlib
import functools
import itertools
import multiprocessing
import sys
import time
import warnings
from collections.abc import Iterator
from multiprocessing.pool import Pool
from pathlib import Path

import numpy as np
import torch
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
CHARTED = {"harmonic, auto": "the same model, converted", "filtra-smooth": 'basis="filtra-smooth"'}
CHART = Path("out/speed.png")
TURNS = 9
VOLUME_TURNS = 7  # A step there takes about a second.
SPIN_SECONDS = 0.03  # The idle threads of the process before keep the cores busy for about 8 ms.
PAIR = "{:.2f}× / {:.2f}×".format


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


@contextlib.contextmanager
def processes() -> Iterator[dict[str, Pool]]:
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        yield {contender: stack.enter_context(spawn.Pool(1)) for contender in CONTENDERS}


def row(label: str, cells: list[str]) -> None:
    print(f"  {label:36}" + "".join(f"{cell:>16}" for cell in cells), flush=True)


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


if __name__ == "__main__":
    from shared import run_sections

    run_sections({section.__name__: section for section in (speed, volumes)})
