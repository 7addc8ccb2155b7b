"""The object that does a layer's work. Start here to follow a forward pass."""

import warnings
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._basis.basis import Basis, FiltraBasis, Layer
from .._checks import by
from .._fourier import call
from .._torch import is_eager, is_recording, tensors_are_fake
from .checkpoint import Marker
from .chooser import Chooser
from .convolvers import Convolver
from .frozen import Frozen, freeze
from .geometry import Geometry
from .isotropy import Isotropy
from .planning import plans


class _Prepared(NamedTuple):
    """What a layer runs for inputs like its last. It is replaced whole, so threads can share it."""

    case: tuple[Hashable, ...]
    convolver: Convolver
    frozen: Frozen | None


class Convolution(Chooser):
    """It holds no parameters: each method reads them from the layer that it is given.

    `turned` is empty unless the layer is isotropic. It then says which axes the disk spans.
    """

    basis: Basis

    def __init__(
        self, geometry: Geometry, basis: Basis, algorithm: str, turned: tuple[bool, ...] = ()
    ) -> None:
        self.given_geometry, self.turned, self.isotropy = geometry, turned, None
        if any(turned):
            self.isotropy = Isotropy(geometry, turned, basis.group_sizes)
            geometry = self.isotropy.inner_geometry
        found = "algorithm='dense'" if algorithm == "dense" else plans(geometry, basis)
        super().__init__(geometry, basis, algorithm, found)
        self.marker: Marker | None = None
        if isinstance(basis, FiltraBasis):
            self.marker = Marker.of(basis.expansion, geometry.groups)
        if turned:
            self.marker = Marker.isotropic(self.marker)
        self._watches_centring = True
        self._prepared = _Prepared((), self.dense, None)

    def forward(self, layer: Layer, x: Tensor, own_filter: bool) -> Tensor:
        """`own_filter` says that the layer overrides `expand_parameters`, which must be obeyed."""
        expands, operands = layer.training or torch.is_grad_enabled(), None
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
                operands = fresh.operands
        if operands is None:
            operands = *(layer.expand_parameters() if own_filter else convolver.expand(layer)), None
        if self.isotropy is None:
            return convolver.convolve(x, *operands)
        return self.isotropy.convolve(convolver, x, *operands)

    def choose(self, layer: Layer, x: Tensor, own_filter: bool) -> tuple[Convolver, str]:
        if self.isotropy is not None and not isinstance(self.plans, str):
            x = self.isotropy.padded(x)  # As the convolver will get it.
        return super().choose(layer, x, own_filter)

    def require_padding_mode_applies(self) -> None:
        """Not part of the constructor, since a pickled model may have a mode that does not."""
        mode = self.given_geometry.padding_mode
        if self.isotropy is not None and self.isotropy.ignores_padding_mode:
            raise ValueError(
                f"padding_mode={mode!r} would have no effect with isotropic=True, which surrounds "
                "the disk with zeros; use padding_mode='zeros', or isotropic=False"
            )

    def forget(self) -> None:
        self._prepared = _Prepared((), self.dense, None)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_prepared": _Prepared((), self.dense, None)}

    def _warn_if_off_centre(self, size: Sequence[int]) -> None:
        geometry, group = self.given_geometry, self.basis.group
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
            remedy = f"inputs of size {by(below)} or {by(above)} would be centred"
        warnings.warn(
            f"a layer with kernel_size={geometry.kernel_size}, stride={geometry.stride} and "
            f"padding={geometry.before} is off centre on an input of size {by(size)}, so it "
            f"is not equivariant; {remedy}",
            stacklevel=6,
        )
