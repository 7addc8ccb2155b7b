"""The experiments on rotated Fashion-MNIST.

runs    trains those that have no file in --out yet
times   measures how fast each network trains
tables  writes the results into the README and the manual
"""

import argparse
import warnings
from functools import cache
from pathlib import Path

import torch
from experiments import plan, tables, timing, training

from filtra_escnn._lab.records import write_json
from filtra_escnn._lab.reports import DPI
from filtra_escnn._lab.train.data import Data, load

warnings.filterwarnings("ignore", message=".*py3nj")
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("step", nargs="?", choices=["runs", "times", "tables"], default="runs")
parser.add_argument("--task", choices=plan.TASKS, action="append")
parser.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
parser.add_argument("--out", type=Path, default=plan.RESULTS)
options = parser.parse_args()


@cache
def data() -> Data:
    return load(options.fashion, size=(plan.SIDE, plan.SIDE))


def result(trial: plan.Trial) -> dict:
    if not (path := trial.path(options.out)).exists():
        write_json(path, training.train(trial, data()))
        print(path.relative_to(options.out), trial.read(options.out)["test"], flush=True)
    return trial.read(options.out)


torch.set_num_threads(1)
if options.step == "runs":
    for task in options.task or plan.TASKS:
        for trial in plan.Plan(result).trials(task):
            result(trial)
    print(f"Every run is in {options.out}.")
elif options.step == "times":
    write_json(options.out / plan.TIMES, timing.seconds_per_image(data()))
else:
    made = tables.Tables(options.out)
    for page in tables.PAGES:
        page.write_text(made.filled(page), encoding="utf-8")
    made.figure().savefig(tables.FIGURE, dpi=DPI)
