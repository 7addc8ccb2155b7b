"""The object that does a layer's work. Start here to follow a forward pass."""

import warnings
from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._basis.basis import Basis, FiltraBasis, Layer
from .._checks import require_one_of
from .._fourier import call
from .._fourier.plan import Plan
from .._torch import is_eager, is_exporting, is_recording, tensors_are_fake
from .checkpoint import Marker
from .convolvers import Convolver, Dense, Fourier
from .fastest import Trials
from .frozen import Frozen, freeze
from .geometry import Geometry
from .options import ALGORITHMS
from .planning import plans


class _Prepared(NamedTuple):
    """What a layer runs for inputs like its last. It is replaced whole, so threads can share it."""

    case: tuple[Hashable, ...]
    convolver: Convolver
    frozen: Frozen | None


class Convolution:
    """It holds no parameters: each method reads them from the layer that it is given."""

    def __init__(self, geometry: Geometry, basis: Basis, algorithm: str) -> None:
        require_one_of("algorithm", algorithm, ALGORITHMS)
        self.geometry, self.basis, self.algorithm = geometry, basis, algorithm
        self.dense = Dense(geometry, basis)
        self.plans = "algorithm='dense'" if algorithm == "dense" else plans(geometry, basis)
        if isinstance(self.plans, str):
            self._fall_back(self.plans)
        self._trials = Trials(self.dense, algorithm)
        self.marker: Marker | None = None
        if isinstance(basis, FiltraBasis):
            self.marker = Marker.of(basis.expansion, geometry.groups)
        self._watches_centring = self.marker is not None
        self._prepared = _Prepared((), self.dense, None)

    def forward(self, layer: Layer, x: Tensor, own_filter: bool) -> Tensor:
        """`own_filter` says that the layer overrides `expand_parameters`, which must be obeyed."""
        expands = layer.training or torch.is_grad_enabled()
        if not is_eager():
            convolver = self.choose(layer, x, own_filter)[0]
            if not (is_recording() or tensors_are_fake()):
                self._warn_if_off_centre(x.shape[2:])
        else:
            device = x.device
            case = x.shape, x.stride(), x.dtype, device, expands, own_filter, call.settings(device)
            last, convolver, frozen = self._prepared
            if case != last:
                convolver = self.choose(layer, x, own_filter)[0]
                self._prepared = _Prepared(case, convolver, frozen)
                self._warn_if_off_centre(x.shape[2:])
            if not (expands or own_filter) and (fresh := freeze(layer, convolver, frozen)):
                if fresh is not frozen:
                    self._prepared = _Prepared(case, convolver, fresh)
                return convolver.convolve(x, *fresh.operands)
        operands = layer.expand_parameters() if own_filter else convolver.expand(layer)
        return convolver.convolve(x, *operands)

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

    def forget(self) -> None:
        self._prepared = _Prepared((), self.dense, None)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_prepared": _Prepared((), self.dense, None)}

    def _fall_back(self, reason: str) -> tuple[Convolver, str]:
        if self.algorithm == "fourier":
            raise ValueError(
                f"algorithm='fourier' cannot run this layer: {reason}; use algorithm='auto'"
            )
        return self.dense, reason

    def _warn_if_off_centre(self, size: Sequence[int]) -> None:
        geometry, group = self.geometry, self.basis.group
        if not self._watches_centring or len(size) != geometry.dimensions or group is None:
            return
        if not any(geometry.leftover(size)):
            return
        # An axis that the group leaves alone may be off centre. The image's last axis is x.
        moved = np.abs(group.matrices - np.eye(len(size))).max(axis=(0, 1))[::-1] > 1e-9
        leftover = np.array(geometry.leftover(size)) * moved
        if not leftover.any():
            return
        self._watches_centring = False
        if geometry.output_padding is not None:
            remedy = f"output_padding={geometry.output_padding} adds to one end only; use 0"
        else:
            below, above = size - leftover, size + -leftover % geometry.stride
            remedy = f"inputs of size {_sides(below)} or {_sides(above)} would be centred"
        warnings.warn(
            f"a layer with kernel_size={geometry.kernel_size}, stride={geometry.stride} and "
            f"padding={geometry.before} is off centre on an input of size {_sides(size)}, so it "
            f"is not equivariant; {remedy}",
            stacklevel=6,
        )


def _sides(size: Sequence[int] | np.ndarray) -> str:
    return "×".join(map(str, size))
