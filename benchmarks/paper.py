"""The experiments on rotated Fashion-MNIST.

runs    trains those runs of an experiment that have no row in --out yet
tables  writes the results into the README and the manual
"""

import argparse
import warnings
from dataclasses import astuple
from pathlib import Path

import torch
from experiments import results, tables

from filtra_escnn._lab.reports import DPI

warnings.filterwarnings("ignore", message=".*py3nj")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("step", nargs="?", choices=["runs", "tables"], default="runs")
    parser.add_argument("--experiment", choices=results.EXPERIMENTS, default="resnet")
    parser.add_argument("--run", type=int, action="append", help="only this run, counted from 0")
    parser.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--out", type=Path, default=results.FOLDER)
    options = parser.parse_args()

    if options.step == "runs":
        torch.set_num_threads(1)
        experiment = results.EXPERIMENTS[options.experiment]
        trials = dict(enumerate(experiment.trials()))
        if not trials.keys() >= set(options.run or ()):
            parser.error(f"--run {options.run} is out of range; use 0 to {len(trials) - 1}")
        data, finished = experiment.read(options.fashion), results.read(experiment, options.out)
        for trial in map(trials.get, dict.fromkeys(options.run or trials)):
            if trial not in finished:
                record = experiment.train(trial, data)
                results.add(experiment, options.out, trial, record)
                print(*astuple(trial), *astuple(record)[:4], flush=True)
        print(f"The runs are in {results.path_of(experiment, options.out)}.")
    else:
        made = tables.ManualTables(options.out)
        for page in tables.PAGES:
            page.write_text(made.filled(page), encoding="utf-8")
        made.figure().savefig(tables.FIGURE, dpi=DPI)


if __name__ == "__main__":
    main()
