"""The paper's experiments on the digits and Fashion-MNIST. It resumes where it stopped."""

import argparse
import dataclasses
import itertools
import warnings
from pathlib import Path

from filtra_escnn._comparison import figures, tables
from filtra_escnn._comparison.contenders import CONTENDERS, PLAIN
from filtra_escnn._comparison.data import load
from filtra_escnn._comparison.experiment import run_experiment
from filtra_escnn._comparison.records import checked_device
from filtra_escnn._comparison.training import TASKS, Run

warnings.filterwarnings("ignore", message=".*py3nj")
BASES = [*CONTENDERS, PLAIN]
RATES = 0.001, 0.003, 0.01
# Each basis's learning rate is chosen once per task, on this validation data and under C8.
TUNED_ON = {"classification": "digits", "orientation": "fashion"}
# data, group, kernel size
CELLS = [*itertools.product(("digits", "fashion"), ("C8", "D8"), [5]), ("digits", "C8", 3)]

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
for task in options.task or TASKS:
    start = Run(task, "C8", "backbone", 5, options.epochs, 32, "channels", "", options.width, 0, 0)
    tuned = run_experiment(start, BASES, RATES, 1, data[TUNED_ON[task]], device, options.out)
    rates = {basis: tuned["bases"][basis]["learning_rate"] for basis in BASES}
    rows = [["learning rate", *(f"{rate:g}" for rate in rates.values())]]
    for name, group, size in CELLS:
        run, bases = dataclasses.replace(start, group=group, kernel_size=size), {}
        for basis, rate in rates.items():
            arguments = [basis], [rate], options.seeds, data[name], device, options.out
            bases |= run_experiment(run, *arguments)["bases"]
        rows.append([f"{name}, {group}, {size}×{size}", *map(tables.score, bases.values())])
        curves = options.out / f"{task}-{name}-{group}-{size}.png"
        figures.learning_curves(bases, TASKS[task], curves)
    report = [tables.Table(f"{task}: test {TASKS[task]}", ["", *BASES], rows)]
    tables.write_markdown(options.out / f"{task}.md", report)
    print(tables.as_text(report))
