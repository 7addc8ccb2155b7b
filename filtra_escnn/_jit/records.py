"""Tables that Python fills and kernels read. A record's class is the only copy of its layout."""

import functools
from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import ArrayLike

from .control import loop
from .memory import Ints, Pointer
from .values import DOUBLE, Double, Operand, Value, emit


class Stored:
    """Records in memory, a row of words for each. It keeps alive whatever they point to."""

    def __init__(self, words: np.ndarray, kept: list["np.ndarray | Stored"]) -> None:
        self.words, self.kept, self.address = words, kept, words.ctypes.data

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, some: slice) -> "Stored":
        return Stored(self.words[some], [self])


Entry = ArrayLike | Stored


class Record:
    """Annotate a subclass's fields as `Int`, `Double`, `Code`, a pointer, a record or a `Table`."""

    def __init__(self, words: Ints) -> None:
        self.words = words

    @classmethod
    def of(cls, **fields: Entry) -> Stored:
        """One record. A pointer's field takes an array, and that of a table takes `Stored` ones."""
        words: list[Entry] = []
        kept: list[np.ndarray | Stored] = []
        for name, (kind, _) in _layout(cls).items():
            value = fields[name]
            if isinstance(value, Stored):
                kept.append(value)
                words += value.address, len(value)
            elif issubclass(kind, Pointer):
                kept.append(array := np.ascontiguousarray(value, kind.dtype))
                words += array.ctypes.data, array.size
            else:
                words.append(
                    np.array(value, np.float64).view(np.int64) if kind is Double else value
                )
        return Stored(np.array([words], np.int64), kept)

    @classmethod
    def table(cls, **columns: ArrayLike) -> Stored:
        """Many records whose fields are all `Int`, from columns that broadcast."""
        words = np.stack(np.broadcast_arrays(*(columns[name] for name in _layout(cls))), -1)
        return Stored(words.reshape(-1, words.shape[-1]).astype(np.int64), [])

    def _read(self, name: str) -> "Value | Pointer | Record":
        kind, at = _layout(type(self))[name]
        word = self.words[at]
        if get_origin(kind) is Table:
            return Table(get_args(kind)[0], word, self.words[at + 1])
        if issubclass(kind, Record):
            return kind.at(word)
        if issubclass(kind, Pointer):
            return kind.spanning(word, self.words[at + 1])
        return emit(DOUBLE, 0, f"bitcast {word} to double") if kind is Double else _as(kind, word)

    @classmethod
    def at(cls: type["Row"], address: Value) -> "Row":
        return cls(Ints.spanning(address, _words(cls)))

    def __init_subclass__(cls) -> None:
        for name in get_type_hints(cls):
            setattr(cls, name, property(functools.partial(Record._read, name=name)))


Row = TypeVar("Row", bound=Record)


class Table(Generic[Row]):
    """Records that follow each other. A `for` over them is a loop in the compiled code."""

    def __init__(self, kind: type[Row], address: Value, length: Value) -> None:
        self.kind, self.length = kind, length
        self._words = Ints.spanning(address, length * _words(kind))

    def __getitem__(self, index: Operand) -> Row:
        return self.kind(self._words + _words(self.kind) * index)  # type: ignore[operator]

    def __iter__(self) -> Iterator[Row]:
        return self.each()

    def each(self, carrying: list[Value] | None = None) -> Iterator[Row]:
        start, end = self._words.bounds
        for address in loop(start, end, 8 * _words(self.kind), carrying):
            yield self.kind(Ints(address, self._words.bounds))


def joined(records: Sequence[Stored]) -> Stored:
    """One table of them all."""
    rows = [each.words for each in records] or [np.empty((0, 1), np.int64)]
    return Stored(np.concatenate(rows), list(records))


def _as(kind: type[Value], word: Value) -> Value:
    return kind(word.element, 0, word.name)


def _size(kind: type) -> int:
    """In words. All but a number has an address and a length."""
    return 1 if get_origin(kind) is None and issubclass(kind, Value) else 2


@functools.cache
def _layout(cls: type[Record]) -> dict[str, tuple[type, int]]:
    """Each field's type, and its first word."""
    kinds = get_type_hints(cls)
    starts = np.cumsum([0, *map(_size, kinds.values())]).tolist()
    return {name: (kind, at) for (name, kind), at in zip(kinds.items(), starts, strict=False)}


def _words(cls: type[Record]) -> int:
    return sum(_size(kind) for kind, _ in _layout(cls).values())
