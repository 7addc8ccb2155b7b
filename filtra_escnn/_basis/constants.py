"""Fixed tables that follow a module's device and dtype."""

import numpy as np
import torch
from torch import Tensor


class Constants:
    """Tensors that are made afresh from float64 masters whenever their module moves.

    They are not buffers: `.half()` would round those for good, `to_empty` would lose them, and
    weight averaging corrupts integer ones.
    """

    def __init__(self, **masters: np.ndarray) -> None:
        self._masters = {name: np.ascontiguousarray(table) for name, table in masters.items()}
        self._tensors: dict[str, Tensor] = {}
        self._place: tuple[torch.device, torch.dtype] | None = None

    def move(self, device: torch.device, dtype: torch.dtype) -> None:
        if self._place != (device, dtype):
            self._tensors = {
                name: torch.tensor(
                    table, device=device, dtype=dtype if table.dtype.kind == "f" else torch.int64
                )
                for name, table in self._masters.items()
            }
            self._place = device, dtype

    def like(self, weights: Tensor) -> dict[str, Tensor]:
        if self._place == (weights.device, weights.dtype):
            return self._tensors
        # The weights were swapped behind the module's back, as `functional_call` does. Keep
        # nothing: under a tracer or a transform, new tensors must not outlive the call.
        return {
            name: torch.as_tensor(
                self._masters[name],
                device=weights.device,
                dtype=weights.dtype if tensor.is_floating_point() else torch.int64,
            )
            for name, tensor in self._tensors.items()
        }


def table_like(table: np.ndarray, tensor: Tensor) -> Tensor:
    return torch.tensor(table, device=tensor.device, dtype=tensor.dtype)
