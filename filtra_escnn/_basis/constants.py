"""Fixed tables that follow a module's device and dtype."""

import numpy as np
import torch
from torch import Tensor

from .._torch import is_eager

Place = tuple[torch.device, torch.dtype]


def tensors_may_be_kept() -> bool:
    """Under a tracer or a transform, new tensors must not outlive the call."""
    if torch.compiler.is_compiling():
        return False
    with torch.no_grad():  # This hides an activation checkpoint, under which they may.
        return is_eager()


class Constants:
    """Tensors that are made afresh from float64 masters whenever their module moves.

    They are not buffers: `.half()` would round those for good, `to_empty` would lose them, and
    weight averaging corrupts integer ones.
    """

    def __init__(self, **masters: np.ndarray) -> None:
        self.masters = {name: np.ascontiguousarray(table) for name, table in masters.items()}
        self._tensors: dict[str, Tensor] = {}
        self._place: Place | None = None
        self._elsewhere: dict[Place, dict[str, Tensor]] = {}

    def move(self, device: torch.device, dtype: torch.dtype) -> None:
        if self._place != (device, dtype):
            self._tensors, self._elsewhere = self._make(device, dtype), {}
            self._place = device, dtype

    def like(self, weights: Tensor) -> dict[str, Tensor]:
        """The weights are not where the module is in a replica, or under `functional_call`."""
        place = weights.device, weights.dtype
        if self._place == place:
            return self._tensors
        if not tensors_may_be_kept():
            return self._make(*place)
        if place not in self._elsewhere:
            with torch.inference_mode(False):  # Or they could never take part in a gradient.
                self._elsewhere[place] = self._make(*place)
        return self._elsewhere[place]

    def _make(self, device: torch.device, dtype: torch.dtype) -> dict[str, Tensor]:
        tensors = {name: torch.as_tensor(self.masters[name], device="cpu") for name in self.masters}
        return {
            name: tensor.to(device, dtype if tensor.is_floating_point() else torch.int64)
            for name, tensor in tensors.items()
        }


def table_like(table: np.ndarray, tensor: Tensor) -> Tensor:
    return torch.tensor(table, device=tensor.device, dtype=tensor.dtype)
