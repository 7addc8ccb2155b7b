"""The object that does a layer's work. Start here to follow a forward pass."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .._basis.basis import Basis, Layer, full_precision
from .._checks import require_one_of
from .._fourier import input_obstacle, why_slower
from .._torch import is_eager, is_exporting
from .algorithms import Algorithm, Dense, Fourier
from .geometry import Geometry
from .options import ALGORITHMS, HARMONIC

Expanded = tuple[Tensor, Tensor | None]  # An algorithm's operand, and a bias.
OWN_FILTER = "it has its own expand_parameters"


class Convolution:
    """It holds no parameters: each method reads them from the layer that it is given."""

    def __init__(self, geometry: Geometry, basis: Basis, algorithm: str) -> None:
        require_one_of("algorithm", algorithm, ALGORITHMS)
        self.geometry, self.basis, self.algorithm = geometry, basis, algorithm
        self.dense = Dense(geometry, basis)
        self.fourier = (
            "algorithm='dense'" if algorithm == "dense" else Fourier.or_reason(geometry, basis)
        )
        if isinstance(self.fourier, str):
            self._refuse_if_required(self.fourier)
        self._cache: tuple[Algorithm, list[Tensor], Expanded] | None = None
        self._dense_shape: torch.Size | None = None  # The last one that was too small to gain.
        can_drift = max(geometry.stride, default=1) > 1 or any(geometry.output_padding or ())
        self._watches_centring = basis.name != HARMONIC and can_drift

    def forward(self, layer: Layer, x: Tensor, own_filter: bool) -> Tensor:
        """`own_filter` says that the layer overrides `expand_parameters`, which must be obeyed."""
        eager = is_eager()
        if eager and self._watches_centring:
            self._warn_if_off_centre(x.shape[2:])
        if own_filter:
            self._refuse_if_required(OWN_FILTER)
            return self.dense.convolve(x, *layer.expand_parameters())

        algorithm: Algorithm = self.dense
        if isinstance(self.fourier, Fourier):
            is_known_small = eager and x.shape == self._dense_shape and x.is_cpu
            if not is_known_small and self.why_dense(x) is None:
                algorithm = self.fourier
        if eager and not layer.training and not torch.is_grad_enabled():
            return algorithm.convolve(x, *self._expand_for_inference(layer, algorithm))
        return algorithm.convolve(x, *self.expand(layer, algorithm))

    def why_dense(self, x: Tensor, own_filter: bool = False) -> str | None:
        """Why this input gets the dense convolution; None if it gets the Fourier one."""
        if isinstance(self.fourier, str):
            return self.fourier
        reason = OWN_FILTER if own_filter else input_obstacle(x)
        if reason is not None or self.algorithm == "fourier":
            return self._refuse_if_required(reason)
        if is_exporting():
            return "an exported program should run without this package"
        reason = why_slower(x, self.fourier.plan, self.geometry.stride, self.geometry.before)
        if reason is not None and is_eager() and x.is_cpu:
            self._dense_shape = x.shape
        return reason

    def expand(self, layer: Layer, algorithm: Algorithm) -> Expanded:
        weights, bias = layer.weights, layer.bias
        with full_precision(weights):
            operand = algorithm.operand(layer, weights)
            return operand, None if bias is None else self.basis.bias(layer, bias)

    def _expand_for_inference(self, layer: Layer, algorithm: Algorithm) -> Expanded:
        """On the CPU, the last result serves for as long as the parameters keep their values.

        It compares the values themselves, since `weights.data.mul_()` leaves no other trace. On a
        GPU that would wait for the device, and cost more than the expansion.
        """
        weights, bias, cache = layer.weights, layer.bias, self._cache
        if type(weights) is not torch.nn.Parameter or not weights.is_cpu:
            return self.expand(layer, algorithm)
        now: list[Tensor] = [weights] if bias is None else [weights, bias]
        if cache is None or cache[0] is not algorithm or not _same(cache[1], now):
            copies = [parameter.clone() for parameter in now]
            cache = self._cache = algorithm, copies, self.expand(layer, algorithm)
        return cache[2]

    def forget(self) -> None:
        self._cache = None

    def _refuse_if_required(self, reason: str | None) -> str | None:
        if reason is not None and self.algorithm == "fourier":
            raise ValueError(
                f"algorithm='fourier' cannot run this layer: {reason}; use algorithm='auto'"
            )
        return reason

    def _warn_if_off_centre(self, size: Sequence[int]) -> None:
        geometry, group = self.geometry, self.basis.group
        if len(size) != geometry.dimensions or not any(geometry.leftover(size)) or group is None:
            return
        # An axis that the group leaves alone may be off centre. Rows run along y, the last axis.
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


def _same(old: list[Tensor], new: list[Tensor]) -> bool:
    return len(old) == len(new) and old[0].dtype == new[0].dtype and all(map(torch.equal, old, new))


def _sides(size: Sequence[int] | np.ndarray) -> str:
    return "×".join(map(str, size))
