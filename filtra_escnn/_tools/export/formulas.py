"""torch's formulas of sizes as Python's own arithmetic, on numbers or in a graph."""

import functools
import math
import operator
from collections.abc import Callable, Mapping

import sympy
import torch
from torch.fx import Proxy

Value = Proxy | float  # A proxy writes into a graph whatever is done to it.
# By the name of the sympy class.
UNARY: dict[str, Callable] = {
    "Abs": abs,
    "CeilToInt": math.ceil,
    "FloorToInt": math.floor,
    "TruncToInt": math.trunc,
    "ToFloat": torch.sym_float,
    "Not": torch.sym_not,
}
BINARY: dict[str, Callable] = {
    "Add": operator.add,
    "Mul": operator.mul,
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], operator.truediv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    **dict.fromkeys(["Pow", "PowByNatural", "FloatPow"], operator.pow),
    "Max": torch.sym_max,
    "Min": torch.sym_min,
    "And": operator.and_,
    "Or": operator.or_,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "LessThan": operator.le,
    "GreaterThan": operator.ge,
    "StrictLessThan": operator.lt,
    "StrictGreaterThan": operator.gt,
}


def can_be_written(formula: sympy.Basic) -> bool:
    parts = sympy.preorder_traversal(formula)
    return all(part.is_Atom or type(part).__name__ in UNARY | BINARY for part in parts)


def evaluate(formula: sympy.Basic, sizes: Mapping[sympy.Basic, Value]) -> Value:
    if formula.is_Symbol:
        return sizes[formula]
    if formula.is_Atom:
        return (int if formula.is_Integer else float if formula.is_Number else bool)(formula)
    name, parts = type(formula).__name__, [evaluate(part, sizes) for part in formula.args]
    if name in UNARY:
        return _apply(UNARY[name], parts[0])
    return functools.reduce(functools.partial(_apply, BINARY[name]), parts)


def distance(condition: sympy.Basic, sizes: Mapping[sympy.Basic, Value]) -> Value:
    """An integer that is 0 where a condition holds, and otherwise positive. It has no branch."""
    condition = condition.to_nnf(simplify=False)
    if condition.is_Atom:
        return int(not condition)
    if isinstance(condition, sympy.And | sympy.Or):
        join = operator.add if isinstance(condition, sympy.And) else operator.mul
        return functools.reduce(join, [distance(part, sizes) for part in condition.args])
    left, right = (evaluate(side, sizes) for side in condition.args)
    relation, is_strict = condition.rel_op, condition.rel_op in ("<", ">", "!=")
    gap = _apply(operator.sub, *((right, left) if ">" in relation else (left, right)))
    if relation in ("==", "!="):
        gap = _apply(abs, gap) if relation == "==" else _apply(operator.neg, _apply(abs, gap))
    if not all(side.is_integer for side in condition.args):
        gap = _apply(math.floor if is_strict else math.ceil, gap)
    gap = _apply(operator.add, gap, 1) if is_strict else gap  # The condition is now gap <= 0.
    return gap if relation == "==" else _apply(operator.add, gap, _apply(abs, gap))


def _apply(function: Callable, *values: Value) -> Value:
    for value in values:
        if isinstance(value, Proxy):
            return value.tracer.create_proxy("call_function", function, values, {})
    return function(*values)
