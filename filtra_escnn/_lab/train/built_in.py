"""The built-in networks, as `filtra train` builds and sizes them."""

import math
from dataclasses import dataclass, replace

import torch

from ..contenders import HARMONIC, PLAIN, use_contender
from ..models import Network, count_weights
from ..parts import equivariant_parts, parse_group, plain_parts
from .data import Data
from .run import Run

BISECTIONS = 12


@dataclass(frozen=True)
class BuiltIn:
    data: Data
    algorithm: str | None = None

    def __call__(self, run: Run) -> Network:
        if not (run.group and run.architecture and run.width and run.kernel_size):
            raise ValueError(f"{run} does not describe a built-in network")
        rotations, mirror = parse_group(run.group)
        order = rotations * (1 + mirror)
        classes = self.data.classes if run.task == "classification" else None
        settings = run.architecture, self.data.channels, classes, run.width, run.kernel_size
        if run.contender == PLAIN:
            return Network(plain_parts(order, order if run.match == "channels" else 1), *settings)
        with use_contender(run.contender, self.algorithm):
            return Network(equivariant_parts(run.group), *settings)

    def sized(self, run: Run) -> Run:
        """At equal weights, the width whose count comes closest to the harmonic network's."""
        if run.match == "channels" or run.contender == HARMONIC or run.width is None:
            return run
        target = count_weights(self(replace(run, contender=HARMONIC)))
        low, high = run.width / 16, run.width * 4
        gaps = {}
        for _ in range(BISECTIONS):
            width = round(math.sqrt(low * high), 6)
            with torch.device("meta"):
                count = count_weights(self(replace(run, width=width)))
            gaps[width] = abs(count - target)
            low, high = (width, high) if count < target else (low, width)
        return replace(run, width=min(gaps, key=gaps.__getitem__))
