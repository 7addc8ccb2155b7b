"""The paper's experiments on the digits and Fashion-MNIST. It resumes where it stopped."""

import argparse
import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path

from filtra_escnn._lab import reports
from filtra_escnn._lab.contenders import CONTENDERS, PLAIN
from filtra_escnn._lab.records import checked_device
from filtra_escnn._lab.train.data import load
from filtra_escnn._lab.train.experiment import run_experiment
from filtra_escnn._lab.train.report import draw_curves, score
from filtra_escnn._lab.train.results import BasisResults
from filtra_escnn._lab.train.run import FORMAT_1_START, TASKS, Run

warnings.filterwarnings("ignore", message=".*py3nj")
# Three learning rates each. The plain CNN needs lower ones.
RATES = dict.fromkeys(CONTENDERS, (0.003, 0.01, 0.03)) | {PLAIN: (0.0003, 0.001, 0.003)}
# Each basis's rate is chosen for each task and group, on this validation data.
TUNED_ON = {"classification": "digits", "orientation": "fashion"}
# group → its (data, kernel size)
CELLS = {
    "C8": [("digits", 5), ("fashion", 5), ("digits", 3)],
    "D8": [("digits", 5), ("fashion", 5)],
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--task", choices=TASKS, action="append")
parser.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
parser.add_argument("--mnist", type=Path, help="all of MNIST, in place of the 5,000 digits")
parser.add_argument("--width", type=float, default=0.125)
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--train-size", type=int, default=3500)
parser.add_argument("--test-size", type=int, default=1000)
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--out", type=Path, default=Path("out/paper"))
options = parser.parse_args()

device = checked_device(None)
paths = {"digits": options.mnist, "fashion": options.fashion}
data = {name: load(path, options.train_size, options.test_size) for name, path in paths.items()}


def trained(run: Run, basis: str, rates: Sequence[float], seeds: int, name: str) -> BasisResults:
    results = run_experiment(run, [basis], rates, seeds, data[name], device, options.out)
    if results["bases"][basis]["start"] == FORMAT_1_START:
        parser.error(f"{options.out} has runs with other initial filters; use another --out")
    return results["bases"][basis]


for task in options.task or TASKS:
    rows = []
    for group, cells in CELLS.items():
        run = Run(task, group, "backbone", 5, options.epochs, 32, "channels", options.width)
        rates = {b: trained(run, b, RATES[b], 1, TUNED_ON[task])["learning_rate"] for b in RATES}
        rows.append([f"learning rate, {group}", *(f"{rate:g}" for rate in rates.values())])
        for name, size in cells:
            sized = dataclasses.replace(run, kernel_size=size)
            bases = {b: trained(sized, b, [rate], options.seeds, name) for b, rate in rates.items()}
            rows.append([f"{name}, {group}, {size}×{size}", *map(score, bases.values())])
            curves = options.out / f"{task}-{name}-{group}-{size}.png"
            draw_curves(bases, task).savefig(curves, dpi=reports.DPI)
    report = [reports.Table(f"{task}: test {TASKS[task]}", ["", *RATES], rows)]
    reports.write_markdown(options.out / f"{task}.md", report)
    print(reports.as_text(report))
