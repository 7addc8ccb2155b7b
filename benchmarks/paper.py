"""The experiments on rotated Fashion-MNIST. It trains the runs that have no file in --out yet."""

import argparse
import warnings
from functools import cache
from pathlib import Path

import torch
from experiments import plan, training

from filtra_escnn._lab.records import write_json
from filtra_escnn._lab.train.data import Data, load

warnings.filterwarnings("ignore", message=".*py3nj")
parser = argparse.ArgumentParser(description=__doc__)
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
for task in options.task or plan.TASKS:
    for trial in plan.Plan(result).trials(task):
        result(trial)
