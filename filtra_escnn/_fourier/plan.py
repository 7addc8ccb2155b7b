"""What the Fourier convolution needs to know about a layer. It travels as a string, the key.

A string is a constant to every tracer, and lies on no device. Exported programs hold it, so each
format stays readable: 1 is `FourierPlan`'s, and 2 is JSON.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from typing import Literal, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._math.fields import FieldKind, Fields, regular_kind, sort_fields
from .._math.group import PlanarGroup
from .modes import Mode, modes_of_taps, smooth_modes

Pair = tuple[int, ...]  # Rows, then columns.
MAX_KERNEL_SIZE = 33
# The generators' matrices, or None for the regular field; and each such field's channels.
Kind = tuple[list[list[list[float]]] | None, list[list[int]]]
Modes = Literal["taps", "smooth"] | list[tuple[int, int, list[list[float]]]]


class Description(TypedDict):
    format: int
    group: tuple[int, float | None]
    kernel_size: int
    dilation: int
    groups: int
    sources: list[Kind]  # Of one group, like the targets.
    targets: list[Kind]
    # Whether the operators take the whole filter. If not, they take each output field's first row.
    whole_filter: bool
    modes: Modes


class Plan:
    """A convolution that is equivariant under a group which rotates its filters exactly."""

    def __init__(self, description: Description, key: str | None = None) -> None:
        self._description = description
        self.key = key or json.dumps(description, separators=(",", ":"))
        self.group = PlanarGroup(*description["group"])
        self.kernel_size, self.dilation, self.groups = (
            _positive(name, description[name]) for name in ("kernel_size", "dilation", "groups")
        )
        self.in_size = _count_channels("sources", description["sources"])
        self.out_size = _count_channels("targets", description["targets"])
        self.whole_filter = description["whole_filter"]
        self.uses_taps = description["modes"] == "taps"
        (generators, fields), *others = description["targets"]
        if not self.whole_filter and (others or generators is not None):
            raise ValueError("only regular output fields are determined by their first rows")
        rows = self.groups * (self.out_size if self.whole_filter else len(fields))
        self.rows_shape = rows, self.in_size, self.kernel_size, self.kernel_size
        self.span = self.dilation * (self.kernel_size - 1) + 1

    @functools.cached_property
    def sources(self) -> list[Fields]:
        return [self._fields(kind) for kind in self._description["sources"]]

    @functools.cached_property
    def targets(self) -> list[Fields]:
        return [self._fields(kind) for kind in self._description["targets"]]

    def _fields(self, kind: Kind) -> Fields:
        generators, channels = kind[0], np.array(kind[1])
        found = regular_kind(self.group)
        if generators is not None:
            found = sort_fields(self.group, [np.array(generators, dtype=np.float64)])[0].kind
        if channels.shape[1:] != (found.size,):
            raise ValueError(f"a field of size {found.size} has the channels {kind[1][0]}")
        return Fields(found, channels, np.arange(len(channels)))

    @functools.cached_property
    def modes(self) -> list[Mode]:
        modes = self._description["modes"]
        if isinstance(modes, str):
            return (modes_of_taps if self.uses_taps else smooth_modes)(self.group, self.kernel_size)
        shape = -1, self.kernel_size**2
        return [Mode((j, k), np.reshape(filters, shape)) for j, k, filters in modes]

    def generators(self, fields: Fields) -> np.ndarray:
        """The channels of an output field whose rows of the filter determine the others."""
        return np.arange(1 if fields.kind.is_regular else fields.kind.size)

    def filter_rows(self, fields: Fields) -> np.ndarray:
        """Where those rows lie in what the operators take: [fields, generators]."""
        if self.whole_filter:
            return fields.channels[:, self.generators(fields)]
        return np.arange(len(fields.channels))[:, None]

    def output_size(self, size: Sequence[int], stride: Pair, padding: Pair) -> Pair:
        """The output's height and width for an input of this height and width."""
        return (
            (size[0] + 2 * padding[0] - self.span) // stride[0] + 1,
            (size[1] + 2 * padding[1] - self.span) // stride[1] + 1,
        )


class FourierPlan(Plan):
    """The case that Triton covers too: regular fields of C4 or D4, and their first rows.

    Element `4 * f + r` is R^r F^f, with R the anticlockwise quarter turn and F = diag(1, -1). A
    table has shape [order, M]: entry [h, m] is the channel to which h sends channel [0, m].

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
        tables = self.in_channels, self.out_channels
        lists = (",".join(map(str, table.ravel().tolist())) for table in tables)
        description = Description(
            format=1,
            group=(4, 0.0 if self.order == 8 else None),
            kernel_size=kernel_size,
            dilation=1,
            groups=1,
            sources=[(None, self.in_channels.T.tolist())],
            targets=[(None, self.out_channels.T.tolist())],
            whole_filter=False,
            modes="taps",
        )
        super().__init__(description, ";".join([str(self.order), str(kernel_size), *lists]))


@functools.lru_cache(maxsize=1024)
def plan_from_key(key: str) -> Plan:
    """The plan whose `key` this is, checked again. Callers share it and must not change it."""
    try:
        if key.startswith("{"):
            description = json.loads(key)
            if description["format"] != 2:
                raise ValueError(f"its format is {description['format']}; upgrade filtra-escnn")
            return Plan(description, key)
        order, kernel_size, *lists = key.split(";")
        inputs, outputs = (np.array(s.split(","), int).reshape(int(order), -1) for s in lists)
        return FourierPlan(inputs, outputs, int(kernel_size))
    except (ValueError, OverflowError, KeyError, TypeError) as error:
        raise ValueError(f"plan must be the key of a plan, got {key!r:.60} ({error})") from error


def describe(group: PlanarGroup, kind: FieldKind, channels: np.ndarray) -> Kind:
    generators = None if kind.is_regular else kind.at(group, group.generators).round(15).tolist()
    return generators, channels.tolist()


def _positive(name: str, value: object) -> int:
    if not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a positive integer, got {value!r}")
    return int(value)


def _count_channels(name: str, kinds: list[Kind]) -> int:
    return _check_channels(name, np.concatenate([np.ravel(channels) for _, channels in kinds]))


def _check_channels(name: str, channels: np.ndarray) -> int:
    if not np.array_equal(np.sort(channels, axis=None), np.arange(channels.size)):
        missing = np.setdiff1d(np.arange(channels.size), channels)[0]
        raise ValueError(
            f"{name} must list each channel from 0 to {channels.size - 1} once, but lacks {missing}"
        )
    return channels.size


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
    _check_channels(name, array)
    return np.array(array, dtype=np.int32, order="C")
