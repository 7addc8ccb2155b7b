"""An exported module's arguments, and the checks that its graph holds for them."""

import inspect
import itertools
import operator
from collections.abc import Collection, Iterator, Mapping

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Proxy
from torch.fx.node import Argument
from torch.fx.proxy import GraphAppendingTracer

from ..._torch import graph_assert, pytree
from .capture import Notes
from .formulas import Value, can_be_written, distance, evaluate
from .sample import EXTENTS, Extent, Sample

ADVICE = "export the model with an example like this input"
SEARCHED = 256  # The sizes that are tried, to put conditions into words.


def write_arguments(graph: Graph, model: torch.nn.Module, sample: Sample) -> dict[str, Proxy]:
    """Returns the tensors among them, by name. Anything else must equal the example."""
    tracer, inputs = GraphAppendingTracer(graph), {}
    for name, argument in zip(_names(model), sample.arguments, strict=False):
        placeholder = Proxy(graph.placeholder(name), tracer)
        for path, leaf in pytree.tree_flatten_with_path(argument)[0]:
            label, value = name + pytree.keystr(path), pytree.key_get(placeholder, path)
            if isinstance(leaf, torch.Tensor):
                inputs[label] = value
            else:
                graph_assert(value == leaf, f"{label} is not {leaf!r}; {ADVICE}")
    return inputs


def write_checks(
    graph: Graph,
    inputs: dict[str, Proxy],
    sample: Sample,
    notes: Notes,
    ones: Collection[Extent],
) -> Value:
    """Returns a number that is 0 if the input passes them.

    `ones` may be 1 wherever they may be 2, which a trace does not vouch for by itself.
    """
    sizes, labels, seen = {}, {}, {}
    for label, example, formulas in zip(inputs, sample.tensors, notes.sizes, strict=True):
        graph_assert(inputs[label].dim() == len(formulas), f"{label} needs {len(formulas)} axes")
        for axis, formula in enumerate(formulas):
            size, name = inputs[label].size(axis), f"{label}.shape[{axis}]"
            if formula.is_number:
                graph_assert(size == int(formula), f"{name} is not {formula}; {ADVICE}")
                continue
            sizes[formula], labels[formula] = size, name
            seen[formula] = example.shape[axis]

    def symbols(extent: Extent) -> list[sympy.Expr]:
        pairs = zip(sample.tensors, notes.sizes, strict=True)
        found = [formulas[axis] for x, formulas in pairs for axis in sample.axes(x, extent)]
        return [formula for formula in found if formula in sizes]

    several = [size >= 2 for extent in EXTENTS if extent not in ones for size in symbols(extent)]
    conditions = []
    parts = [part for whole in notes.conditions for part in sympy.And.make_args(whole)]
    for condition in dict.fromkeys([*parts, *several]):
        if not can_be_written(condition):  # It is known to hold for the example's sizes.
            condition = sympy.And(*[sympy.Eq(s, seen[s]) for s in condition.free_symbols])
        for free in map(symbols, ones):
            if not condition.free_symbols.isdisjoint(free):
                as_two = condition.xreplace(dict.fromkeys(free, sympy.Integer(2)))
                condition |= sympy.And(as_two, *[sympy.Eq(symbol, 1) for symbol in free])
        if condition.free_symbols:
            conditions.append(condition)

    allowed = {size: _allowed(size, conditions, seen) for size in sizes}
    breaches = []
    for condition in conditions:
        involved = [size for size in sizes if size in condition.free_symbols]
        rules = [
            f"{labels[s]} must be {allowed[s]}" for s in involved if allowed[s] != "at least 1"
        ]
        message = " and ".join(rules) or f"{labels[involved[0]]} does not fit the other sizes"
        message += ", each with the other sizes as in the example" * (len(involved) > 1)
        message += f"; or else {ADVICE}"
        if isinstance(condition, sympy.Eq) and condition.lhs.is_Symbol and condition.rhs.is_number:
            graph_assert(evaluate(condition, sizes), message)  # ONNX keeps a fixed size itself.
            continue
        breaches.append(breach := distance(condition, sizes))
        # Told that two sizes are equal, a later trace would stop telling them apart.
        graph_assert(
            operator.lt(breach, 1) if len(involved) > 1 else evaluate(condition, sizes), message
        )
    return sum(breaches)


def write_output(
    graph: Graph, outputs: list[Argument], program: ExportedProgram, notes: Notes, breach: Value
) -> None:
    """ONNX drops assertions. So one output is indexed by `breach`, which fails unless that is 0."""
    values = [getattr(node, "meta", {}).get("val") for node in program.graph.output_node().args[0]]
    tensors = [at for at, value in enumerate(values) if isinstance(value, torch.Tensor)]
    if tensors and isinstance(breach, Proxy):
        stacked = graph.call_method("unsqueeze", (outputs[tensors[0]], 0))
        outputs[tensors[0]] = graph.call_method("select", (stacked, 0, breach.node))
    graph.output(pytree.tree_map(outputs.__getitem__, notes.outputs))


def _allowed(
    size: sympy.Expr, conditions: list[sympy.Basic], seen: Mapping[sympy.Expr, int]
) -> str:
    """The values that one size may have, in words."""
    own, example = [c for c in conditions if size in c.free_symbols], seen[size]

    def works(value: int) -> bool:
        try:
            return all(evaluate(condition, {**seen, size: value}) for condition in own)
        except ZeroDivisionError:
            return False

    found = list(filter(works, range(max(1, example - SEARCHED), example + SEARCHED)))
    at, step = found.index(example), found[-1] - found[-2:][0]
    nearest = ", ".join(map(str, found[max(at - 2, 0) : at + 3]))
    if not step or found != list(range(found[0], example + SEARCHED, step)):
        return nearest if len(found) == 1 else f"one of the sizes that work, such as {nearest}"
    least = next(filter(works, range(found[0] % step or step, example + 1, step)))
    if step == 1:
        return f"at least {least}"
    rule = f"{least % step} more than " * (least % step > 0) + f"a multiple of {step}"
    return f"{rule} and at least {least}, such as {nearest}"


def _names(model: torch.nn.Module) -> Iterator[str]:
    """The model's own names for its arguments, as far as it has any."""
    for parameter in inspect.signature(model.forward).parameters.values():
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield parameter.name
    yield from (f"argument_{index}" for index in itertools.count())
