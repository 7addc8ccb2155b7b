"""A plan travels as a string, its key: a constant to every tracer, which lies on no device.

Exported programs hold keys, so each format stays readable. Formats 2 and 3 are a `Description` in
JSON. The first has a planar group, and the second any other.
"""

import functools
import json
from typing import Literal, TypedDict

import numpy as np

from .._checks import whole_number
from .._math.described_groups import stored_group
from .._math.fields import Fields, regular_kind, sort_fields
from .._math.group import Group
from .modes import Mode
from .plan import Plan

# The generators' matrices, or None for the regular field; and each such field's channels.
DescribedFields = tuple[list[list[list[float]]] | None, list[list[int]]]
DescribedModes = Literal["taps", "smooth"] | list[tuple[int, int, list[list[float]]]]


class Description(TypedDict):
    format: int
    group: tuple[float | str | None, ...]  # Its `arguments`.
    kernel_size: int
    dilation: int
    groups: int
    sources: list[DescribedFields]
    targets: list[DescribedFields]
    whole_filter: bool
    modes: DescribedModes


def described_plan(description: Description) -> Plan:
    return plan_from_key(json.dumps(description, separators=(",", ":")))


@functools.lru_cache(maxsize=1024)
def plan_from_key(key: str) -> Plan:
    """Callers share the plan, and must not change it."""
    try:
        return _plan(key, json.loads(key) if key.startswith("{") else _from_format_1(key))
    except (ValueError, OverflowError, LookupError, TypeError) as error:
        raise ValueError(f"plan must be the key of a plan, got {key!r:.60} ({error})") from error


def _from_format_1(key: str) -> Description:
    """The order of C4 or D4, the kernel's size, and each side's channels as [element, field]."""
    order, kernel_size, *sides = key.split(";")
    sources, targets = (np.array(s.split(","), int).reshape(int(order), -1).T for s in sides)
    return Description(
        format=2,
        group=(4, {"4": None, "8": 0.0}[order]),
        kernel_size=int(kernel_size),
        dilation=1,
        groups=1,
        sources=[(None, sources.tolist())],
        targets=[(None, targets.tolist())],
        whole_filter=False,
        modes="taps",
    )


def _plan(key: str, description: Description) -> Plan:
    if description["format"] not in (2, 3):
        raise ValueError(f"its format is {description['format']}; upgrade filtra-escnn")
    group, modes = stored_group(*description["group"]), description["modes"]
    size, dilation, groups = (
        whole_number(name, description[name], 1) for name in ("kernel_size", "dilation", "groups")
    )
    taps = size**group.dimensions
    return Plan(
        key,
        group,
        [_fields(group, *fields) for fields in description["sources"]],
        [_fields(group, *fields) for fields in description["targets"]],
        size,
        dilation,
        groups,
        description["whole_filter"],
        modes
        if isinstance(modes, str)
        else [Mode((j, k), np.reshape(filters, (-1, taps))) for j, k, filters in modes],
    )


def _fields(
    group: Group, generators: list[list[list[float]]] | None, channels: list[list[int]]
) -> Fields:
    if generators is None:
        kind = regular_kind(group)
    else:
        kind = sort_fields(group, [np.array(generators, dtype=np.float64)])[0].kind
    if np.shape(channels)[1:] != (kind.size,):
        raise ValueError(f"a field of size {kind.size} has the channels {channels[:1]}")
    return Fields(kind, np.array(channels), np.arange(len(channels)))
