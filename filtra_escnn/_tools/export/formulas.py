"""Writing torch's formulas of sizes into a graph, as Python's own arithmetic."""

import functools
import math
import operator
from collections.abc import Callable, Mapping

import sympy
import torch
from torch.fx import Graph, Node
from torch.fx.node import Argument

# By the name of the sympy class.
UNARY: dict[str, Callable] = {
    "Abs": operator.abs,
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


def write(graph: Graph, formula: sympy.Basic, symbols: Mapping[sympy.Basic, Node]) -> Argument:
    if formula.is_Symbol:
        return symbols[formula]
    if formula.is_Atom:
        return (int if formula.is_Integer else float if formula.is_Number else bool)(formula)
    name, parts = type(formula).__name__, [write(graph, part, symbols) for part in formula.args]
    if name in UNARY:
        return graph.call_function(UNARY[name], (parts[0],))
    return functools.reduce(lambda a, b: graph.call_function(BINARY[name], (a, b)), parts)
