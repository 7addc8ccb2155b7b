"""How C4 or D4 permutes a layer's channels, and the shapes that follow from it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

Pair = Sequence[int]


class FourierPlan:
    """The channel tables and kernel size of a convolution that is equivariant under H.

    H is C4 or D4, and its element `4 * f + r` is R^r F^f, with R the anticlockwise quarter turn and
    F = diag(1, -1). A table has shape [|H|, M] and lists every channel once: entry [h, m] is the
    channel to which h sends channel [0, m].

    >>> plan = FourierPlan([[0], [1], [2], [3]], [[0, 1], [2, 3], [4, 5], [6, 7]], 3)
    >>> plan.rows_shape
    (2, 4, 3, 3)
    """

    def __init__(self, in_channels: ArrayLike, out_channels: ArrayLike, kernel_size: int) -> None:
        self.in_channels = _checked_table("in_channels", in_channels)
        self.out_channels = _checked_table("out_channels", out_channels)
        self.order, self.in_orbits = self.in_channels.shape
        out_order, self.out_orbits = self.out_channels.shape
        if out_order != self.order:
            raise ValueError(
                f"in_channels has {self.order} rows and out_channels has {out_order}; "
                "both need one row per element of the same group"
            )
        if not isinstance(kernel_size, int | np.integer) or kernel_size < 1:
            raise ValueError(f"kernel_size must be a positive integer, got {kernel_size!r}")
        self.kernel_size = size = int(kernel_size)
        self.rows_shape = self.out_orbits, self.order * self.in_orbits, size, size
        # The operators take the plan as a string: a constant to every tracer, and on no device.
        tables = (self.in_channels, self.out_channels)
        lists = (",".join(map(str, table.ravel().tolist())) for table in tables)
        self.key = ";".join([str(self.order), str(self.kernel_size), *lists])

    def output_size(self, size: Pair, stride: Pair, padding: Pair) -> tuple[int, int]:
        """The output's height and width for an input of this height and width."""
        return (
            (size[0] + 2 * padding[0] - self.kernel_size) // stride[0] + 1,
            (size[1] + 2 * padding[1] - self.kernel_size) // stride[1] + 1,
        )


def plan_from_key(key: str) -> FourierPlan:
    """The plan whose `key` this is, checked again."""
    try:
        order, kernel_size, *lists = key.split(";")
        inputs, outputs = (np.array(s.split(","), int).reshape(int(order), -1) for s in lists)
        return FourierPlan(inputs, outputs, int(kernel_size))
    except (ValueError, OverflowError) as error:
        raise ValueError(f"plan must be the key of a FourierPlan, got {key!r:.60}") from error


def _checked_table(name: str, table: ArrayLike) -> NDArray[np.int32]:
    array = np.asarray(table)
    if (
        array.dtype.kind not in "iu"
        or array.ndim != 2
        or len(array) not in (4, 8)
        or not array.size
    ):
        raise ValueError(
            f"{name} must be integers of shape [4, M] or [8, M] with M >= 1, "
            f"got {array.dtype} of shape {list(array.shape)}"
        )
    if not np.array_equal(np.sort(array, axis=None), np.arange(array.size)):
        missing = np.setdiff1d(np.arange(array.size), array)[0]
        raise ValueError(
            f"{name} must list each channel from 0 to {array.size - 1} once, but lacks {missing}"
        )
    return np.array(array, dtype=np.int32, order="C")
