"""Pointers in a kernel, with their loads and stores."""

import copy
from typing import ClassVar, TypeVar

import numpy as np

from .listing import current
from .values import (
    BITS,
    BYTE,
    FLOAT,
    INT,
    INT32,
    Mask,
    Operand,
    Value,
    Vector,
    any_of,
    constant,
    emit,
    intrinsic,
    lanes,
    suffix,
    vector_of,
    where,
    zeros,
)

# Checked code counts here each access that would leave its buffer, and sends it to the rest.
STRAYS = np.zeros(256, np.int64)
Same = TypeVar("Same", bound="Pointer")


class Pointer:
    """A place in a buffer. `bounds` are the buffer's ends, which checked code always knows."""

    element: ClassVar[str]
    dtype: ClassVar[type]

    def __init__(self, address: Value, bounds: tuple[Value, ...] = ()) -> None:
        self.address, self.bounds = address, bounds

    @classmethod
    def spanning(cls: type[Same], address: Value, length: Operand) -> Same:
        return cls(address, (address, address + constant(length) * (BITS[cls.element] // 8)))

    @property
    def itemsize(self) -> int:
        return BITS[self.element] // 8

    @property
    def length(self) -> Value:
        """Of a record's array."""
        return (self.bounds[1] - self.address) // self.itemsize

    def __add__(self: Same, offset: Operand) -> Same:
        moved = copy.copy(self)
        step = offset if isinstance(offset, Value) else int(np.asarray(offset))
        moved.address = self.address + step * self.itemsize
        return moved

    def in_register(self: Same) -> Same:
        """Otherwise LLVM may work out all the addresses based on it at once, and spill them."""
        held = copy.copy(self)
        held.address = emit(INT, 0, f'call i64 asm "", "=r,0"({self.address})')
        return held

    def part(self: Same, start: Operand, length: Operand) -> Same:
        """A buffer of its own within this one."""
        first = self + start
        first.checked(constant(length) * self.itemsize)
        return self.spanning(first.address, length)

    def __getitem__(self, index: Operand) -> Value:
        """One number. A whole one is widened, so that it can be an index."""
        value = (self + index).load(0)
        return value if value.is_real else value.to(INT)

    def __setitem__(self, index: Operand, value: Operand) -> None:
        (self + index).store(constant(value, self.element))

    def load(self, width: int | None = None, mask: Mask | None = None) -> Vector:
        """Lanes outside the mask are zeros, and their memory is not touched."""
        like = zeros(width if mask is None else mask.width, self.element)
        place = self._place(like, mask)
        if mask is None:
            return emit(like.element, like.width, f"load {like.type}, {place}, align 1")
        name = f"masked.load.{suffix(like)}.p0{suffix(like)}"
        return intrinsic(name, like, [place, constant(1, INT32), mask, like])

    def store(self, value: Value, mask: Mask | None = None) -> None:
        place = self._place(value, mask)
        if mask is None:
            current().do(f"store {value}, {place}, align 1")
        else:
            name = f"masked.store.{suffix(value)}.p0{suffix(value)}"
            intrinsic(name, None, [value, place, constant(1, INT32), mask])

    def take_turn(self) -> Value:
        """Add 1, and return the number as it was. No two threads get the same."""
        one = constant(1, self.element)
        return emit(self.element, 0, f"atomicrmw add {self._place(one, None)}, {one} monotonic")

    def prefetch(self) -> None:
        """Start to fetch its cache line. Any address will do."""
        place = emit("i8*", 0, f"inttoptr {self.address} to i8*")
        intrinsic("prefetch.p0i8", None, [place, *(constant(n, INT32) for n in (0, 2, 1))])

    def checked(self, size: Operand, mask: Mask | None = None) -> Value:
        """The address at which to access so many bytes, or the lanes of a mask."""
        if not current().target.checked:
            return self.address
        start, end = self.bounds
        if mask is None:
            strays = (self.address < start) | (self.address + size > end)
        else:
            places = self.address + vector_of(np.arange(mask.width) * self.itemsize, INT)
            strays = any_of(mask & ((places < start) | (places >= end)))
        counter = STRAYS.ctypes.data
        flag = emit("i64*", 0, f"inttoptr {where(strays, counter, counter + 8)} to i64*")
        current().do(f"store i64 1, {flag}")
        return where(strays, counter + 64, self.address)

    def _place(self, like: Value, mask: Mask | None) -> Value:
        address = self.checked(max(like.width, 1) * self.itemsize, mask)
        return emit(f"{like.type}*", 0, f"inttoptr {address} to {like.type}*")


class Floats(Pointer):
    element, dtype = FLOAT, np.float32

    def vector(self, index: Operand) -> "Floats":
        """The place of a vector, where whole ones follow each other."""
        return self + (index if isinstance(index, Value) else int(np.asarray(index))) * lanes()


class Ints(Pointer):
    element, dtype = INT, np.int64


class Int32s(Pointer):
    element, dtype = INT32, np.int32


class Bytes(Pointer):
    element, dtype = BYTE, np.int8


def on_stack(kind: type[Same], length: int) -> Same:
    """A few numbers that last until the kernel returns. It must not be called in a loop."""
    place = current().compute(f"alloca {kind.element}, i32 {length}, align 16")
    return kind.spanning(emit(INT, 0, f"ptrtoint {kind.element}* {place} to i64"), length)


_constants: list[np.ndarray] = []  # Compiled code is never freed, and so neither are they.


def embedded(kind: type[Same], numbers: np.ndarray) -> Same:
    """Numbers that belong to the kernel's code."""
    _constants.append(np.ascontiguousarray(numbers, kind.dtype))
    return kind.spanning(constant(_constants[-1].ctypes.data), numbers.size)
