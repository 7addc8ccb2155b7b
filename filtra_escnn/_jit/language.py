"""All that a kernel needs, in one place. docs/internals/kernels.md shows a small one."""

# ruff: noqa: F401

from .control import cases, loop, when
from .kernel import Code, kernel
from .pointers import Bytes, Floats, Int32s, Ints, embedded
from .records import Record, Stored, Table, joined
from .values import (
    DOUBLE,
    FLOAT,
    INT,
    INT32,
    Double,
    Int,
    Mask,
    Operand,
    Value,
    Vector,
    constant,
    first_lanes,
    lanes,
    larger,
    maximum,
    minimum,
    multiply_add,
    shuffle,
    square_root,
    totals,
    transposed,
    vector_of,
    where,
    zeros,
)
