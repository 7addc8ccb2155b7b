"""Numbers and vectors in a kernel. Their operators write instructions, and compute nothing yet."""

import struct
from collections.abc import Callable, Iterable, Sequence
from typing import SupportsFloat, SupportsIndex, TypeAlias

import numpy as np

from .listing import current

FLOAT, DOUBLE, BOOL, BYTE, INT32, INT = "float", "double", "i1", "i8", "i32", "i64"
BITS = {FLOAT: 32, DOUBLE: 64, BOOL: 1, BYTE: 8, INT32: 32, INT: 64}
Operand: TypeAlias = "Value | SupportsIndex | SupportsFloat"


def _operator(
    on_ints: str, on_floats: str, swapped: bool = False
) -> Callable[["Value", Operand], "Value"]:
    def apply(self: "Value", other: Operand) -> "Value":
        a, b = alike(other, self) if swapped else alike(self, other)
        operation = on_floats if a.is_real else on_ints
        return emit(
            BOOL if "cmp" in operation else a.element, a.width, f"{operation} {a}, {b.name}"
        )

    return apply


class Value:
    """One number, or a vector of `width` numbers. A number that meets a vector fills its lanes."""

    def __init__(self, element: str, width: int, name: str) -> None:
        self.element, self.width, self.name = element, width, name
        self.type, self.is_real = type_name(element, width), element in (FLOAT, DOUBLE)

    __add__, __radd__ = _operator("add", "fadd"), _operator("add", "fadd", True)
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", True)
    __mul__, __rmul__ = _operator("mul", "fmul"), _operator("mul", "fmul", True)
    __truediv__, __rtruediv__ = _operator("", "fdiv"), _operator("", "fdiv", True)
    # Of numbers that are not negative.
    __floordiv__, __mod__ = _operator("udiv", ""), _operator("urem", "")
    __and__, __or__ = _operator("and", ""), _operator("or", "")
    __lt__, __le__ = _operator("icmp slt", "fcmp olt"), _operator("icmp sle", "fcmp ole")
    __gt__, __ge__ = _operator("icmp sgt", "fcmp ogt"), _operator("icmp sge", "fcmp oge")
    equals, differs_from = _operator("icmp eq", "fcmp oeq"), _operator("icmp ne", "fcmp une")
    is_index_of = _operator("icmp ult", "")  # Whether 0 <= it < a length.

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known until it runs; use `when` or `where`")

    def __getitem__(self, lane: int) -> "Value":
        return emit(self.element, 0, f"extractelement {self}, i32 {lane}")

    def to(self, element: str) -> "Value":
        if element == self.element:
            return self
        is_real, grows = element in (FLOAT, DOUBLE), BITS[element] > BITS[self.element]
        if is_real == self.is_real:
            cast = ("fpext" if grows else "fptrunc") if is_real else "sext" if grows else "trunc"
        else:
            cast = "sitofp" if is_real else "fptosi"
        return emit(element, self.width, f"{cast} {self} to {type_name(element, self.width)}")

    def as_floats(self) -> "Value":
        """With the same bits."""
        return emit(FLOAT, self.width, f"bitcast {self} to {type_name(FLOAT, self.width)}")

    def repeated(self, width: int) -> "Value":
        if self.width == width:
            return self
        one = f"insertelement {type_name(self.element, 1)} undef, {self}, i32 0"
        return shuffle([0] * width, emit(self.element, 1, one))


# For annotations. They say what a kernel means, and an `Int` or a `Double` can be its argument.
Vector: TypeAlias = Value
Mask: TypeAlias = Value


class Int(Value): ...


class Double(Value): ...


def type_name(element: str, width: int) -> str:
    return f"<{width} x {element}>" if width else element


def emit(element: str, width: int, instruction: str) -> Value:
    return Value(element, width, current().compute(instruction))


def lanes() -> int:
    return current().target.lanes


def _literal(number: Operand, element: str) -> str:
    if element not in (FLOAT, DOUBLE):
        return str(int(np.asarray(number)))
    rounded = np.asarray(number, np.float32 if element == FLOAT else np.float64)
    return "0x" + struct.pack(">d", rounded).hex()


def constant(number: Operand, element: str = INT, width: int = 0) -> Value:
    if isinstance(number, Value):
        return number.repeated(width)
    return Value(element, 0, _literal(number, element)).repeated(width)


def zeros(width: int | None = None, element: str = FLOAT) -> Vector:
    return Value(element, lanes() if width is None else width, "zeroinitializer")


def vector_of(numbers: Iterable[int], element: str = INT32) -> Vector:
    entries = [f"{element} {int(number)}" for number in numbers]
    return Value(element, len(entries), f"<{', '.join(entries)}>")


def alike(*operands: Operand) -> list[Value]:
    """With one width. Python's numbers take the type of the values among them."""
    values = [operand for operand in operands if isinstance(operand, Value)] or [constant(0)]
    width = max(value.width for value in values)
    return [constant(operand, values[0].element, width) for operand in operands]


def where(condition: Mask, chosen: Operand, otherwise: Operand) -> Value:
    a, b = alike(chosen, otherwise)
    width = max(a.width, condition.width)
    return emit(a.element, width, f"select {condition}, {a.repeated(width)}, {b.repeated(width)}")


def minimum(a: Value, b: Operand) -> Value:
    """If `a` is NaN, so is the result. The same holds for `maximum`."""
    return where(a > b, b, a)


def maximum(a: Value, b: Operand) -> Value:
    return where(a < b, b, a)


def larger(a: Value, b: Value) -> Value:
    """If either is NaN, so is the result, as in torch's pools."""
    return where(b.differs_from(b), b, maximum(a, b))


def first_lanes(count: Operand, width: int | None = None) -> Mask:
    """`count` may be any number, even a negative one."""
    width = width or lanes()
    return vector_of(range(width)) < minimum(maximum(constant(count), 0), width).to(INT32)


def shuffle(order: Iterable[int], a: Vector, b: Vector | None = None) -> Vector:
    """The lanes in this order. Those of `b` are numbered after those of `a`."""
    picks = vector_of(order)
    return emit(a.element, picks.width, f"shufflevector {a}, {a if b is None else b}, {picks}")


def intrinsic(name: str, like: Value | None, arguments: Sequence[Value]) -> Value:
    """A call to one of LLVM's own functions, whose result is `like` a value, or is nothing."""
    result, types = like.type if like is not None else "void", (a.type for a in arguments)
    current().declarations.add(f"declare {result} @llvm.{name}({', '.join(types)})")
    call = f"call {result} @llvm.{name}({', '.join(map(str, arguments))})"
    if like is None:
        current().do(call)
        return constant(0)
    return emit(like.element, like.width, call)


def suffix(value: Value) -> str:
    """How an intrinsic's name spells a type."""
    element = f"f{BITS[value.element]}" if value.is_real else value.element
    return f"v{value.width}{element}" if value.width else element


def multiply_add(a: Operand, b: Operand, c: Operand) -> Value:
    """a·b + c, rounded once where the processor can. The operators are never fused."""
    operands = alike(a, b, c)
    return intrinsic(f"fmuladd.{suffix(operands[0])}", operands[0], operands)


def square_root(value: Value) -> Value:
    return intrinsic(f"sqrt.{suffix(value)}", value, [value])


def any_of(mask: Mask) -> Mask:
    return intrinsic(f"vector.reduce.or.{suffix(mask)}", constant(0, BOOL), [mask])


def transposed(rows: Sequence[Vector]) -> list[Vector]:
    """Of a square. Each round swaps one bit of the row's number with that bit of the lane's."""
    rows, width = list(rows), len(rows)
    for bit in (1 << n for n in range(width.bit_length() - 1)):
        low = [lane + width - bit if lane & bit else lane for lane in range(width)]
        for row in (row for row in range(width) if not row & bit):
            pair = rows[row], rows[row + bit]
            rows[row], rows[row + bit] = shuffle(low, *pair), shuffle(np.add(low, bit), *pair)
    return rows


def totals(vectors: Sequence[Vector]) -> list[Vector]:
    """The sum of each vector's lanes, side by side in as few vectors as will hold them."""
    vectors, width = list(vectors), vectors[0].width
    evens, odds = range(0, 2 * width, 2), range(1, 2 * width, 2)
    for _ in range(width.bit_length() - 1):
        pairs = [vectors[first : first + 2] for first in range(0, len(vectors), 2)]
        vectors = [shuffle(evens, *pair) + shuffle(odds, *pair) for pair in pairs]
    return vectors
