"""Networks, layers and modules on a GPU, against the stock hosts on cuDNN in the same precision.

python benchmarks/gpu.py [--device cuda] [--batch 128] [--only NAME] [section ...]

The sections run in order of value, and each figure is printed as it comes. One that fails is
reported in its place, and the exit status is then 1. The stock figures come from a process that
never imports filtra_escnn. That process runs this file too, so only functions import the package.
"""

import argparse
import itertools
import multiprocessing
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import gpu_work as work
import torch
from gpu_work import STOCK, Setting, Shape
from published import EVERY_NETWORK

BASES = "harmonic", "filtra-full", "filtra-smooth"
# One basis serves for what takes long to prepare, and depends little on it.
FULL, SMOOTH = ("filtra-full",), ("filtra-smooth",)
GROUPS = "C8", "D8"
# channels, and the image's side
SHAPES = {"cuda": [(256, 28), (512, 14)], "cpu": [(32, 6)]}
PRECISIONS = {"TF32": torch.float32, "bfloat16": torch.bfloat16}
BATCH = {"cuda": 512, "cpu": 2}
LARGE = 16  # times a network's own batch, so that the card's own time counts for more
# As wide as such networks are published: 512 to 1,792 channels in the widest layer.
WIDE = {
    "encoder": Shape(fields=16, batch=128, size=76),
    "wide-resnet": Shape(fields=56, batch=64, size=33),
    "backbone": Shape(fields=8, batch=64, size=225),
    "actor-critic": Shape(fields=8, batch=64, size=128),
    "residual-unet": Shape(fields=32, batch=64, size=64),
}
ROUNDS = {"cuda": 7, "cpu": 1}
REPEATS = 10  # For each message to a process, so that its cost is lost.


class Row(NamedTuple):
    label: str
    make: Callable[[str, Setting], work.Work]
    bases: tuple[str, ...] = BASES
    repeats: int = REPEATS


def network(name: str, recipe: str, shape: Shape, bases: tuple[str, ...], repeats: int) -> Row:
    cls, precision = EVERY_NETWORK[name], {v: k for k, v in PRECISIONS.items()}[shape.dtype]
    sides = {0: "", 2: f"×{shape.size}²", 3: f"×{shape.size}³"}[cls.dimensions]
    label = f"{name}, {cls.group}, {shape.fields} fields, {shape.batch}{sides}, {precision}"
    make = partial(work.network, name, recipe, shape)
    return Row(f"{label}, {recipe} training step", make, bases, repeats)


def small(recipe: str, bases: tuple[str, ...], setting: Setting, scale: int = 1) -> Iterator[Row]:
    for name, cls in EVERY_NETWORK.items():
        yield network(name, recipe, Shape(cls.fields, scale * cls.batch, cls.size), bases, REPEATS)


def wide(recipe: str, setting: Setting) -> Iterator[Row]:
    for (name, shape), dtype in itertools.product(WIDE.items(), PRECISIONS.values()):
        yield network(name, recipe, shape._replace(dtype=dtype), SMOOTH, repeats=2)


def fourier(setting: Setting) -> Iterator[Row]:
    cases = itertools.product(SHAPES[setting.device], PRECISIONS.items(), GROUPS)
    for (channels, side), (precision, dtype), group in cases:
        label = f"Fourier 3×3, {group}, {setting.batch}×{channels}×{side}², {precision}"
        yield Row(label, partial(work.fourier, group, channels, side, dtype), FULL)


def passes(setting: Setting) -> Iterator[Row]:
    channels, side = SHAPES[setting.device][0]
    for group in GROUPS:
        label = f"The kernels of 3×3, {group}, {setting.batch}×{channels}×{side}², bfloat16"
        make = partial(work.passes, group, channels, side, torch.bfloat16)
        yield Row(label, make, FULL)


def expansion(setting: Setting) -> Iterator[Row]:
    channels, _ = SHAPES[setting.device][0]
    for group in GROUPS:
        label = f"Expanding a 3×3 filter, {group}, {channels} channels"
        yield Row(label, partial(work.expansion, group, channels))


def modules(setting: Setting) -> Iterator[Row]:
    channels, side = SHAPES[setting.device][0]
    for name in work.MODULES:
        label = f"{name}, C8, {setting.batch}×{channels}×{side}²"
        yield Row(label, partial(work.module, name, channels, side), bases=BASES[:1])


SECTIONS = {
    "graphed": partial(small, "graphed", SMOOTH),
    "wide-graphed": partial(wide, "graphed"),
    "reduce-overhead": partial(small, "reduce-overhead", SMOOTH),
    "wide-reduce-overhead": partial(wide, "reduce-overhead"),
    "fourier": fourier,
    "passes": passes,
    "eager": partial(small, "eager", BASES),
    "wide-eager": partial(wide, "eager"),
    "captured": partial(small, "captured", BASES),
    "expansion": expansion,
    "modules": modules,
    "large": partial(small, "eager", FULL, scale=LARGE),
    "compiled": partial(small, "compiled", FULL),
}


class Processes(dict[str, ProcessPoolExecutor]):
    """One for each contender, started when it is first needed."""

    def __init__(self) -> None:
        self.spawn = multiprocessing.get_context("spawn")
        self.card = self.spawn.Lock()

    def __missing__(self, contender: str) -> ProcessPoolExecutor:
        self[contender] = ProcessPoolExecutor(1, self.spawn, work.start, (contender, self.card))
        return self[contender]

    def call(self, contender: str, *arguments: object) -> None:
        self[contender].submit(work.run, *arguments).result()

    def end(self, *contenders: str) -> None:
        for contender in contenders:
            self.pop(contender).shutdown()


def times(ways: dict[str, float]) -> str:
    return " / ".join(f"{1e3 * t:.2f} ms" + f" {way}" * (len(ways) > 1) for way, t in ways.items())


def speed(ours: dict[str, float], stock: dict[str, float]) -> str:
    """Our best over stock's best and, if stock has several ways, our first over its first."""
    (usual, seconds), *others = stock.items()
    first = f" ({seconds / next(iter(ours.values())):.2f}× over {usual})" * bool(others)
    return f"{min(stock.values()) / min(ours.values()):.2f}×{first}"


def measure(row: Row, setting: Setting, processes: Processes) -> bool:
    """Print the row, and say whether every contender ran."""
    from shared import medians

    repeats, contenders = 1 if setting.is_rehearsal else row.repeats, (STOCK, *row.bases)
    pending = {c: processes[c].submit(work.prepare, row.make, c, setting) for c in contenders}
    calls, remarks, cells = {}, {}, []
    for contender, preparation in pending.items():
        if error := preparation.exception():
            traceback.print_exception(error)
            cells.append(f"{contender} FAILED ({type(error).__name__})")
            processes.end(contender)  # An error on a card can spoil all that its process does next.
            continue
        ways, remarks[contender] = preparation.result()
        for i, way in enumerate(ways):
            calls[contender, way] = partial(processes.call, contender, i, repeats, setting.device)

    each: dict[str, dict[str, float]] = {contender: {} for contender in remarks}
    for (contender, way), seconds in medians(calls, ROUNDS[setting.device]).items():
        each[contender][way] = seconds / repeats
    for contender, ways in each.items():
        figures = (
            times(ways) if contender == STOCK or STOCK not in each else speed(ways, each[STOCK])
        )
        cells.append(f"{contender} {figures} {remarks[contender]}".strip(" "))
    print(f"{row.label}: {', '.join(cells)}", flush=True)
    return len(each) == len(contenders)


def stop(*signal_and_frame: object) -> None:
    """A run that is out of time leaves no process on the card."""
    for child in multiprocessing.active_children():
        child.kill()
    sys.exit("stopped before the last row")


def main() -> None:
    from filtra_escnn._hosts import preferred_host
    from filtra_escnn._lab.hardware import environment
    from filtra_escnn._lab.reports import machine

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=f"default: {' '.join(SECTIONS)}")
    parser.add_argument("--device", choices=BATCH, default="cuda", help="cpu only rehearses")
    parser.add_argument("--batch", type=int, help=f"of single layers; default: {BATCH['cuda']}")
    parser.add_argument("--only", action="append", help="the rows that begin so; may be repeated")
    options = parser.parse_args()
    setting = Setting(
        options.device, BATCH[options.device] if options.batch is None else options.batch
    )
    if unknown := set(options.sections) - SECTIONS.keys():
        parser.error(f"unknown sections {sorted(unknown)}; use {', '.join(SECTIONS)}")
    if setting.batch < 1:
        parser.error(f"--batch must be at least 1, got {setting.batch}")
    if not setting.is_rehearsal and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and torch finds none; --device cpu rehearses")

    rows = [row for section in options.sections or SECTIONS for row in SECTIONS[section](setting)]
    rows = [row for row in rows if row.label.startswith(tuple(options.only or [""]))]
    if not rows:
        parser.error(f"no row begins with any of --only {options.only}; use a name like encoder")

    preferred_host()  # So that its version is listed.
    print(machine(environment(torch.device(setting.device))))
    if setting.is_rehearsal:
        print("A rehearsal on the CPU, at the smallest sizes: these figures mean nothing.")
    print("Forward and backward: the stock host's times, and the speed over its best", flush=True)
    signal.signal(signal.SIGTERM, stop)
    processes, failures = Processes(), 0
    for row in rows:
        try:
            failures += not measure(row, setting, processes)
        except Exception:
            print(f"{row.label}: FAILED while timing\n{traceback.format_exc()}", flush=True)
            failures += 1
            processes.end(*processes)
    processes.end(*processes)
    if failures:
        sys.exit(f"{failures} rows have a failure")


if __name__ == "__main__":
    main()
