"""Tables that Python fills and kernels read. A record's class is the only copy of its layout."""

import functools
import inspect
from collections.abc import Iterator, Sequence
from typing import ClassVar, Generic, TypeVar, get_args, get_origin

import numpy as np
from numpy.typing import ArrayLike

from .control import loop
from .pointers import Ints, Pointer
from .values import DOUBLE, Double, Operand, Value, constant, emit


class Stored:
    """Records in memory, a row of words for each. It keeps alive whatever they point to."""

    def __init__(self, words: np.ndarray, kept: list["np.ndarray | Stored"]) -> None:
        self.words, self.kept, self.address = words, kept, words.ctypes.data

    def __len__(self) -> int:
        return len(self.words)


Entry = ArrayLike | Stored


class Record:
    """Annotate a subclass's fields as `Int`, `Double`, `Code`, a pointer, a record or a `Table`."""

    _fields: ClassVar[dict[str, type]]
    _size: ClassVar[int]  # In words. A number takes one, and all else an address and a length.

    def __init__(self, words: Ints) -> None:
        self.words = words

    def __init_subclass__(cls) -> None:
        cls._fields, cls._size = inspect.get_annotations(cls), 0
        for name, kind in cls._fields.items():
            setattr(cls, name, property(functools.partial(_read, kind=kind, at=cls._size)))
            cls._size += 1 if get_origin(kind) is None and issubclass(kind, Value) else 2

    @classmethod
    def of(cls, **fields: Entry) -> Stored:
        """One record. A pointer's field takes an array, and a record's or a table's a `Stored`."""
        words: list[Entry] = []
        kept: list[np.ndarray | Stored] = []
        for name, kind in cls._fields.items():
            value = fields[name]
            if isinstance(value, Stored):
                kept.append(value)
                words += value.address, len(value)
            elif issubclass(kind, Pointer):
                array: np.ndarray = np.ascontiguousarray(value, kind.dtype)
                kept.append(array)
                words += array.ctypes.data, array.size
            else:
                words.append(np.array(value, float).view(np.int64) if kind is Double else value)
        return Stored(np.array([words], np.int64), kept)

    @classmethod
    def table(cls, **columns: ArrayLike) -> Stored:
        """Many records whose fields are all `Int`, from columns that broadcast."""
        given = [columns[name] for name in cls._fields]
        words = np.empty((*np.broadcast(*given).shape, cls._size), np.int64)
        for at, column in enumerate(given):
            words[..., at] = column
        return Stored(words.reshape(-1, cls._size), [])

    @classmethod
    def at(cls: type["Row"], address: Value) -> "Row":
        return cls(Ints.spanning(address, cls._size))


Row = TypeVar("Row", bound=Record)


class Table(Generic[Row]):
    """Records that follow each other. A `for` over them is a loop in the compiled code."""

    def __init__(self, kind: type[Row], address: Value, length: Value) -> None:
        self.kind, self.length = kind, length
        self._words = Ints.spanning(address, length * kind._size)

    def __getitem__(self, index: Operand) -> Row:
        return self.kind(self._words + constant(index) * self.kind._size)

    def __iter__(self) -> Iterator[Row]:
        return self.each()

    def each(self, carrying: list[Value] | None = None) -> Iterator[Row]:
        start, end = self._words.bounds
        for address in loop(start, end, 8 * self.kind._size, carrying):
            yield self.kind(Ints(address, self._words.bounds))


def joined(records: Sequence[Stored]) -> Stored:
    """One table of them all."""
    rows = [each.words for each in records] or [np.empty((0, 1), np.int64)]
    return Stored(np.concatenate(rows), list(records))


def _read(record: Record, kind: type, at: int) -> Value | Pointer | Record | Table:
    word = record.words[at]
    if get_origin(kind) is Table:
        return Table(get_args(kind)[0], word, record.words[at + 1])
    if issubclass(kind, Record):
        return kind.at(word)
    if issubclass(kind, Pointer):
        return kind.spanning(word, record.words[at + 1])
    if issubclass(kind, Value) and kind is not Double:
        return kind(word.element, 0, word.name)
    return emit(DOUBLE, 0, f"bitcast {word} to double")
