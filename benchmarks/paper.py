"""The experiments on rotated Fashion-MNIST.

runs    trains those that have no row in --out yet
times   measures how fast each network trains
tables  writes the results into the README and the manual
"""

import argparse
import warnings
from dataclasses import astuple
from functools import cache
from pathlib import Path

import torch
from experiments import angles, design, results, tables, timing, training

from filtra_escnn._lab.records import write_json
from filtra_escnn._lab.reports import DPI
from filtra_escnn._lab.train.data import Data, load

warnings.filterwarnings("ignore", message=".*py3nj")
TASKS = *design.TASKS, angles.TASK
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("step", nargs="?", choices=["runs", "times", "tables"], default="runs")
parser.add_argument("--task", choices=TASKS, action="append")
parser.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
parser.add_argument("--out", type=Path, default=results.FOLDER)
options = parser.parse_args()
finished = results.of_the_paper(options.out)


@cache
def data() -> Data:
    return load(options.fashion, size=(design.SIDE, design.SIDE))


def record(trial: design.Trial) -> design.Record:
    if trial not in finished.runs:
        finished.add(trial, training.train(trial, data()))
        print(*astuple(trial), finished.runs[trial].test, flush=True)
    return finished.runs[trial]


def run_angles() -> None:
    rows, whole = results.at_any_angle(options.out), load(options.fashion)
    for trial in angles.trials():
        if trial not in rows.runs:
            rows.add(trial, angles.train(trial, whole))
            print(*astuple(trial), *astuple(rows.runs[trial])[2:4], flush=True)


torch.set_num_threads(1)
if options.step == "runs":
    for task in options.task or TASKS:
        if task == angles.TASK:
            run_angles()
        else:
            for trial in design.Design(record).trials(task):
                record(trial)
    print(f"Every run is in {options.out}.")
elif options.step == "times":
    write_json(options.out / results.TIMES, timing.seconds_per_image(data()))
else:
    made = tables.ManualTables(options.out)
    for page in tables.PAGES:
        page.write_text(made.filled(page), encoding="utf-8")
    made.figure().savefig(tables.FIGURE, dpi=DPI)
    made.angle_figure().savefig(tables.ANGLE_FIGURE, dpi=DPI)
