"""Checks of arguments, whose errors name the argument, its value and what would work."""

from collections.abc import Collection, Sequence
from numbers import Integral


def require_one_of(argument: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        error = ValueError if isinstance(value, str) else TypeError
        raise error(f"{argument}={value!r} is unknown; use one of {', '.join(map(repr, choices))}")


def whole_number(argument: str, value: object, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"{argument}={value!r} is not an integer; use one of {least} or more")
    if int(value) < least:
        raise ValueError(f"{argument}={value!r} is too small; use {least} or more")
    return int(value)


def by(sides: Sequence[int]) -> str:
    """A size, as a message gives it."""
    return "×".join(map(str, sides))
