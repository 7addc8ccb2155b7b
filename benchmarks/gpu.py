"""Networks, layers and modules on a GPU, against the stock hosts on cuDNN in the same precision.

python benchmarks/gpu.py [--device cuda] [--batch 128] [section ...]

The sections run in order of value, and each figure is printed as it comes. One that fails is
reported in its place, and the exit status is then 1. The stock figures come from a process that
never imports filtra_escnn. That process runs this file too, so only functions import the package.
"""

import argparse
import itertools
import multiprocessing
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import gpu_work as work
import torch
from gpu_work import STOCK, Setting
from published import NETWORKS

BASES = "harmonic", "filtra-full", "filtra-smooth"
FULL = ("filtra-full",)  # For what takes long to prepare, and depends little on the basis.
GROUPS = "C8", "D8"
# channels, and the image's side
SHAPES = {"cuda": [(256, 28), (512, 14)], "cpu": [(32, 6)]}
PRECISIONS = {"TF32": torch.float32, "bfloat16": torch.bfloat16}
BATCH = {"cuda": 512, "cpu": 2}
LARGE = 16  # times a network's own batch, so that the card's own time counts for more
ROUNDS = {"cuda": 7, "cpu": 1}
REPEATS = {"cuda": 10, "cpu": 1}  # For each message to a process, so that its cost is lost.


class Row(NamedTuple):
    label: str
    make: Callable[[str, Setting], work.Work]
    bases: tuple[str, ...] = BASES


def networks(mode: str, bases: tuple[str, ...], setting: Setting, scale: int = 1) -> Iterator[Row]:
    for name, cls in NETWORKS.items():
        label = f"{name}, {cls.group}, {scale * cls.batch}×{cls.size}², {mode} training step"
        yield Row(label, partial(work.network, name, mode, scale), bases)


def fourier(setting: Setting) -> Iterator[Row]:
    cases = itertools.product(SHAPES[setting.device], PRECISIONS.items(), GROUPS)
    for (channels, side), (precision, dtype), group in cases:
        label = f"Fourier 3×3, {group}, {setting.batch}×{channels}×{side}², {precision}"
        yield Row(label, partial(work.fourier, group, channels, side, dtype), FULL)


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
    "eager": partial(networks, "eager", BASES),
    "large": partial(networks, "eager", FULL, scale=LARGE),
    "fourier": fourier,
    "captured": partial(networks, "captured", BASES),
    "expansion": expansion,
    "modules": modules,
    "compiled": partial(networks, "compiled", FULL),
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


def measure(row: Row, setting: Setting, processes: Processes) -> bool:
    """Print the row, and say whether every contender ran."""
    from shared import medians

    device, contenders = setting.device, (STOCK, *row.bases)
    pending = {c: processes[c].submit(work.prepare, row.make, c, setting) for c in contenders}
    calls, remarks, cells = {}, {}, []
    for contender, preparation in pending.items():
        if error := preparation.exception():
            traceback.print_exception(error)
            cells.append(f"{contender} FAILED ({type(error).__name__})")
            processes.end(contender)  # An error on a card can spoil all that its process does next.
            continue
        count, remarks[contender] = preparation.result()
        for i in range(count):
            calls[contender, i] = partial(processes.call, contender, i, REPEATS[device], device)

    times = medians(calls, ROUNDS[device])
    each = {c: [t / REPEATS[device] for (of, _), t in times.items() if of == c] for c in remarks}
    best = {contender: min(seconds) for contender, seconds in each.items()}
    for contender, seconds in best.items():
        figures = [f"{1e3 * seconds:.2f} ms", remarks[contender]]
        if contender != STOCK and STOCK in best:
            figures[0] = f"{best[STOCK] / seconds:.2f}×"
            if len(each[contender]) > 1:
                figures.insert(1, f"(on NCHW {each[STOCK][0] / each[contender][0]:.2f}×)")
        cells.append(" ".join([contender, *filter(None, figures)]))
    print(f"{row.label}: {', '.join(cells)}", flush=True)
    return len(best) == len(contenders)


def main() -> None:
    from filtra_escnn._hosts import preferred_host
    from filtra_escnn._lab.records import environment
    from filtra_escnn._lab.reports import machine

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=f"default: {' '.join(SECTIONS)}")
    parser.add_argument("--device", choices=BATCH, default="cuda", help="cpu only rehearses")
    parser.add_argument("--batch", type=int, help=f"of single layers; default: {BATCH['cuda']}")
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

    preferred_host()  # So that its version is listed.
    print(machine(environment(torch.device(setting.device))))
    if setting.is_rehearsal:
        print("A rehearsal on the CPU, at the smallest sizes: these figures mean nothing.")
    print(
        "Forward and backward: the stock host's time when eager, and the speed over it", flush=True
    )
    processes, failures = Processes(), 0
    for section in options.sections or SECTIONS:
        for row in SECTIONS[section](setting):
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
