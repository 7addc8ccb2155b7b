"""Which convolver runs on an input, and why."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from .._basis.basis import Expander, Layer
from .._checks import require_one_of
from .._fourier import call
from .._fourier.plan import Plan
from .._torch import is_exporting, is_recording
from .convolvers import Convolver, Dense, Fourier
from .fastest import Trials
from .geometry import Geometry
from .options import ALGORITHMS


class Chooser:
    """`plans` are those by which the Fourier convolution could run, or why there is none."""

    def __init__(
        self, geometry: Geometry, basis: Expander, algorithm: str, plans: list[Plan] | str
    ) -> None:
        require_one_of("algorithm", algorithm, ALGORITHMS)
        self.geometry, self.basis, self.algorithm, self.plans = geometry, basis, algorithm, plans
        self.dense = Dense(geometry, basis)
        if isinstance(plans, str):
            self._fall_back(plans)
        self._trials = Trials(self.dense, algorithm)

    def choose(self, layer: Layer, x: Tensor, own_filter: bool) -> tuple[Convolver, str]:
        """What runs on this input, and why."""
        geometry, is_required = self.geometry, self.algorithm == "fourier"
        if isinstance(self.plans, str):
            return self.dense, self.plans
        if own_filter:
            return self._fall_back("it has its own expand_parameters")
        if x.dim() != 2 + geometry.dimensions:
            axes = f"a batch, channels and {geometry.dimensions} sides"
            return self._fall_back(f"the kernel takes {axes}, not {x.dim()} dimensions")
        if not is_required and is_exporting():
            return self.dense, "an exported program should run without this package"
        winner = self._trials.winner(layer, x, self.plans, partial(self._candidate, layer, x))
        if winner is not None:
            found = winner.reason if winner.plan is None else self._candidate(layer, x, winner.plan)
            return (self.dense, found) if isinstance(found, str) else (found, winner.reason)
        found = self._fourier(layer, x, self.plans, "fourier" if is_required else "auto")
        untimed = "it is not timed here; " if self.algorithm == "fastest" else ""
        if isinstance(found, str):
            return self._fall_back(untimed + found)
        reason = "algorithm='fourier'" if is_required else "it is faster at this shape"
        return found, untimed + reason

    def by_kernel(self, layer: Layer, x: Tensor) -> Convolver | str:
        """Whatever the rule would say."""
        if isinstance(self.plans, str) or x.dim() != 2 + self.geometry.dimensions:
            return "the kernel cannot take it"
        return self._fourier(layer, x, self.plans, "fourier")

    def _candidate(self, layer: Layer, x: Tensor, plan: Plan) -> Convolver | str:
        return self._fourier(layer, x, [plan], "fastest")

    def _fourier(
        self, layer: Layer, x: Tensor, plans: Sequence[Plan], algorithm: str
    ) -> Convolver | str:
        geometry = self.geometry
        found = call.choose(
            plans,
            x,
            geometry.stride,
            geometry.inner_padding,
            (geometry.inner_size(x.shape[2:]), geometry.output_size(x.shape[2:])),
            transposed=geometry.output_padding is not None,
            expands=layer.training or torch.is_grad_enabled() or is_recording(),
            algorithm=algorithm,
        )
        return found if isinstance(found, str) else Fourier(geometry, self.basis, found)

    def _fall_back(self, reason: str) -> tuple[Convolver, str]:
        if self.algorithm == "fourier":
            raise ValueError(
                f"algorithm='fourier' cannot run this layer: {reason}; use algorithm='auto'"
            )
        return self.dense, reason
