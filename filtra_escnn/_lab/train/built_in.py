"""The built-in networks, as `filtra train` builds and sizes them."""

import math
from dataclasses import dataclass, replace
from typing import cast

import torch

from ..._conv.options import use_basis
from ..._hosts.protocols import FieldType
from ...models._parts import hidden_types, outer_type
from ...models._resnet import CHANNELS, ResNet
from ..contenders import HARMONIC, PLAIN, use_contender
from ..models import Network, count_weights
from ..parts import equivariant_parts, parse_group, plain_parts
from .data import Data
from .run import Run

BISECTIONS = 12
RESNET, RESNET_DEPTH, SMALL_SIDE = "resnet", 10, 64
# The ResNet's defaults, which were chosen on the validation images of Fashion-MNIST.
RESNET_RUN = Run(
    width=0.5,
    epochs=6,
    batch_size=64,
    learning_rate=0.015,
    resampling="bicubic",
    weight_decay=0.02,
    warm_up=0.09,  # With 0.1, torch's schedule divides by zero in a run of ten steps.
)


@dataclass(frozen=True)
class BuiltIn:
    data: Data
    algorithm: str | None = None

    def __call__(self, run: Run) -> torch.nn.Module:
        if not (run.group and run.architecture and run.width and run.kernel_size):
            raise ValueError(f"{run} does not describe a built-in network")
        rotations, mirror = parse_group(run.group)
        order = rotations * (1 + mirror)
        classes = self.data.classes if run.task == "classification" else None
        if run.architecture == RESNET:
            return self._resnet(run, run.group, run.width, classes)
        settings = run.architecture, self.data.channels, classes, run.width, run.kernel_size
        if run.contender == PLAIN:
            return Network(plain_parts(order, order if run.match == "channels" else 1), *settings)
        with use_contender(run.contender, self.algorithm):
            return Network(equivariant_parts(run.group), *settings)

    def _resnet(self, run: Run, group: str, width: float, classes: int | None) -> ResNet:
        vector = cast(FieldType, equivariant_parts(group).vector)
        is_small = max(self.data.size) <= SMALL_SIDE
        in_type = outer_type("inputs", vector.gspace, self.data.channels)
        out_type = outer_type("outputs", vector.gspace, classes or vector)
        insides = hidden_types(vector.gspace, CHANNELS, width)
        if run.contender != PLAIN:
            with use_contender(run.contender, self.algorithm or "auto"):
                return ResNet(in_type, insides, out_type, RESNET_DEPTH, is_small)
        # Under the trivial group a field is a channel, and this basis has a weight for each tap.
        space = in_type.restrict((None, 1) if parse_group(group)[1] else 1).gspace
        if run.match == "channels":
            insides = hidden_types(space, [inside.size for inside in insides], 1)
        else:
            insides = hidden_types(space, CHANNELS, width)
        in_type, out_type = hidden_types(space, [in_type.size, out_type.size], 1)
        with use_basis("filtra", algorithm="dense", isotropic=False):
            return ResNet(in_type, insides, out_type, RESNET_DEPTH, is_small)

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
