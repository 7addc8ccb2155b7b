"""What `isotropic=True` adds to a training step and to inference, in "filtra-smooth".

python benchmarks/isotropic.py
"""

from collections.abc import Callable
from functools import partial
from unittest import mock

import torch
from published import NETWORKS, Network, training_step
from shared import medians, run_sections

import filtra_escnn
from filtra_escnn._conv.isotropy import Isotropy

ROUNDS = 5


def built(cls: type[Network], isotropic: bool) -> Network:
    torch.manual_seed(0)
    with filtra_escnn.use_basis("filtra-smooth", isotropic=isotropic):
        return cls(cls.usual_host, cls.fields)


def without_low_pass(step: Callable[[], object]) -> None:
    with mock.patch.object(Isotropy, "_low_passed", lambda isotropy, x: x):
        step()


def cost() -> None:
    print("| Network | Training, ms | The disks | With the low-pass | Inference, ms | With both |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, cls in NETWORKS.items():
        models = built(cls, False), built(cls, True)
        inputs = models[0].inputs(cls.batch, cls.size)
        plain, whole = (
            partial(training_step, model, torch.optim.SGD(model.parameters(), 1e-6), inputs)
            for model in models
        )
        steps = {"plain": plain, "disks": partial(without_low_pass, whole), "whole": whole}
        before, *after = medians(steps, ROUNDS).values()
        cells = [f"{before * 1e3:.0f}", *(f"{seconds / before - 1:+.0%}" for seconds in after)]
        with torch.no_grad():
            calls = {index: partial(model.eval(), *inputs) for index, model in enumerate(models)}
            before, both = medians(calls, ROUNDS).values()
        cells += [f"{before * 1e3:.1f}", f"{both / before - 1:+.0%}"]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    run_sections({"cost": cost})
