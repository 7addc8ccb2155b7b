"""The object that does a layer's work. Start here to follow a forward pass."""

import ctypes
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter

from .._basis.basis import Basis, Layer, without_autocast
from .._checks import require_one_of
from .._fourier import obstacle, settings, why_missing
from .._fourier.rule import cheapest
from .._torch import is_eager, is_exporting, own_parameters
from .algorithms import Algorithm, Dense, Fourier, Frozen
from .geometry import Geometry
from .options import ALGORITHMS, HARMONIC
from .planning import plans

Expanded = tuple[Tensor, Tensor | None]  # An algorithm's operand, and a bias.
OWN_FILTER = "it has its own expand_parameters"


class _Cached(NamedTuple):
    algorithm: Algorithm
    dtype: torch.dtype
    weights: bytes
    bias: bytes
    convolve: Frozen


class Convolution:
    """It holds no parameters: each method reads them from the layer that it is given."""

    def __init__(self, geometry: Geometry, basis: Basis, algorithm: str) -> None:
        require_one_of("algorithm", algorithm, ALGORITHMS)
        self.geometry, self.basis, self.algorithm = geometry, basis, algorithm
        self.dense = Dense(geometry, basis)
        found = "algorithm='dense'" if algorithm == "dense" else plans(geometry, basis)
        self._no_plan = self._refuse_if_required(found if isinstance(found, str) else None)
        self._fouriers = (
            [] if isinstance(found, str) else [Fourier(geometry, basis, p) for p in found]
        )
        self._chosen: tuple[tuple[object, ...], Algorithm] = (), self.dense
        self._cache: _Cached | None = None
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

        expands = not eager or layer.training or torch.is_grad_enabled()
        algorithm = self._choose_again(x, expands) if eager else self.choose(x, expands)[0]
        if expands:
            return algorithm.convolve(x, *self.expand(layer, algorithm))
        return self._frozen(layer, algorithm)(x)

    def choose(self, x: Tensor, expands: bool, own_filter: bool = False) -> tuple[Algorithm, str]:
        """The algorithm for this input, and why. `expands` is false in inference."""
        if self._no_plan is not None:
            return self.dense, self._no_plan
        fourier = self._fouriers[0]
        if reason := OWN_FILTER if own_filter else obstacle(x, fourier.plan, self.geometry.stride):
            self._refuse_if_required(reason)
            return self.dense, reason
        if self.algorithm == "auto" and is_exporting():
            return self.dense, "an exported program should run without this package"
        if x.is_cpu and len(self._fouriers) > 1:
            fourier = self._fouriers[cheapest(*[each.plan.key for each in self._fouriers])]
        if self.algorithm == "fourier":
            self._refuse_if_required(why_missing(x))
            return fourier, "algorithm='fourier'"
        reason = fourier.why_slower(x, expands)
        return (self.dense, reason) if reason else (fourier, "it is faster at this shape")

    def _choose_again(self, x: Tensor, expands: bool) -> Algorithm:
        """The last choice stands for as long as all that it depends on does."""
        if self._no_plan is not None:
            return self.dense
        case = x.shape, x.is_contiguous(), x.dtype, x.device, expands, settings(x)
        chosen = self._chosen
        if chosen[0] != case:
            chosen = self._chosen = case, self.choose(x, expands)[0]
        return chosen[1]

    def expand(self, layer: Layer, algorithm: Algorithm) -> Expanded:
        weights, bias = layer.weights, layer.bias
        with without_autocast(weights):
            operand = algorithm.operand(layer, weights)
            return operand, None if bias is None else self.basis.bias(layer, bias)

    def _frozen(self, layer: Layer, algorithm: Algorithm) -> Frozen:
        """On the CPU, the last filter serves for as long as the parameters keep their values.

        It compares the values themselves, since `weights.data.mul_()` leaves no other trace. On a
        GPU that would wait for the device, and cost more than the expansion.
        """
        parameters, cache = own_parameters(layer), self._cache
        held, held_bias = parameters.get("weights"), parameters.get("bias")
        weights = _memory(held)
        bias = b"" if held_bias is None and layer.bias is None else _memory(held_bias)
        if held is None or weights is None or bias is None:
            return Algorithm.frozen(algorithm, *self.expand(layer, algorithm))
        is_alike = cache is not None and cache.algorithm is algorithm and cache.dtype == held.dtype
        if not (cache and is_alike and _same(cache.weights, weights) and _same(cache.bias, bias)):
            convolve = algorithm.frozen(*self.expand(layer, algorithm))
            cache = self._cache = _Cached(
                algorithm, held.dtype, bytes(weights), bytes(bias), convolve
            )
        return cache.convolve

    def forget(self) -> None:
        self._cache = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_cache": None}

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


def _memory(parameter: Tensor | None) -> ctypes.Array | None:
    """The bytes of a plain parameter on the CPU, in place. torch.equal is far slower on them."""
    if type(parameter) is not Parameter or not (parameter.is_cpu and parameter.is_contiguous()):
        return None
    address = parameter.data_ptr()  # It is 0 while sharded training has freed the storage.
    return (ctypes.c_char * parameter.nbytes).from_address(address) if address else None


def _same(old: bytes, new: ctypes.Array | bytes) -> bool:
    return len(old) == len(new) and old.startswith(new)


def _sides(size: Sequence[int] | np.ndarray) -> str:
    return "×".join(map(str, size))
