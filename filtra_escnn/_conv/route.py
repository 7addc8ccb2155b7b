"""Choosing between the dense convolution and the Fourier one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .._checks import pair, require_one_of
from .._fourier import FourierPlan, obstacle, why_slower
from .._math.fields import sort_fields
from .._math.group import PlanarGroup, rotation
from .geometry import is_transposed, margins
from .options import ALGORITHMS

# C4 and then its mirror images, in the order of a plan's tables.
GRID_SYMMETRIES = [rotation(r * np.pi / 2) @ np.diag([1, f]) for f in (1, -1) for r in range(4)]


class Route:
    """What a layer's types allow: a plan for the Fourier convolution, or the reason for none."""

    def __init__(
        self,
        group: PlanarGroup | None,
        in_fields: Sequence[np.ndarray],
        out_fields: Sequence[np.ndarray],
        kernel_size: int,
    ) -> None:
        self._recipe = group, in_fields, out_fields, kernel_size
        self.plan: FourierPlan | None = None
        self.reason = "the group is not C_N or D_N with N a multiple of 4"
        if group is None or group.rotations % 4:
            return
        sides = sort_fields(group, in_fields), sort_fields(group, out_fields)
        self.reason = "not all of its fields are regular"
        if not all(fields.kind.is_regular for side in sides for fields in side):
            return
        symmetries = [h for h in map(group.find, GRID_SYMMETRIES) if h is not None]
        elements = group.product[symmetries][:, group.cosets]
        in_table, out_table = (
            side[0].channels[:, elements].swapaxes(0, 1).reshape(len(elements), -1)
            for side in sides
        )
        self.plan = FourierPlan(in_table, out_table, kernel_size)

        # The plan's rows as slices of one period of the channels: no index has to reach a GPU.
        uniform = all(field is out_fields[0] for field in out_fields)
        self.period = out_fields[0].shape[-1] if uniform else out_table.size
        rows = out_table[0][out_table[0] < self.period]
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        self.runs = [(int(run[0]), int(run[-1]) + 1) for run in runs]

    def rows_of(self, kernel: torch.Tensor) -> torch.Tensor:
        """The rows that the plan needs, from all the rows of one or more output fields."""
        periods = kernel.unflatten(0, (-1, self.period))
        return torch.cat([periods[:, start:stop] for start, stop in self.runs], 1).flatten(0, 1)

    def __reduce__(self) -> tuple:
        return Route, self._recipe


def fixed_obstacle(layer: Any) -> str | None:
    """Why this layer can never run the Fourier convolution."""
    if is_transposed(layer):
        return "it is transposed"
    if layer.groups != 1:
        return f"it has groups={layer.groups}"
    if layer.dilation != 1:
        return f"it has dilation={layer.dilation}"
    return layer._filtra_route.reason if layer._filtra_route.plan is None else None


def refuse_fourier(reason: str) -> ValueError:
    return ValueError(f"algorithm='fourier' cannot run this layer: {reason}; use algorithm='auto'")


def why_dense(layer: Any, x: torch.Tensor, custom_filter: bool) -> str | None:
    """Why the layer runs the dense convolution on this input; None if it runs the Fourier one."""
    if "_filtra_route" not in layer.__dict__ or layer.algorithm == "dense":
        return "algorithm='dense'"
    require_one_of("algorithm", layer.algorithm, ALGORITHMS)
    plan, stride = layer._filtra_route.plan, pair(layer.stride)
    reason = "it has its own expand_parameters" if custom_filter else fixed_obstacle(layer)
    reason = reason or obstacle(x, plan, stride)
    if layer.algorithm == "fourier":
        if reason is not None:
            raise refuse_fourier(reason)
        return None
    # In torch 2.11, `is_exporting` is true under `torch.compile` as well. Its flag is not.
    if reason is None and torch.compiler.is_exporting() and torch.compiler._is_exporting_flag:
        return "an exported program should run without this package"
    left, _, top, _ = margins(layer)
    return reason or why_slower(x, plan, stride, (top, left))
