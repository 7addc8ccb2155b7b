"""The start of an exported module: its arguments, and the checks that its graph holds for them."""

import inspect
import itertools
from collections.abc import Collection, Iterator

import sympy
import torch
from torch.fx import Graph, Proxy
from torch.fx.proxy import GraphAppendingTracer

from ..._torch import graph_assert, pytree
from .capture import Notes
from .formulas import can_be_written, write
from .sample import Extent, Sample

ADVICE = "export the model with an example like this input"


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
) -> None:
    """`ones` may be 1 wherever they may be 2, which a trace does not vouch for by itself."""
    sizes, labels, seen = {}, {}, {}
    for label, example, formulas in zip(inputs, sample.tensors, notes.sizes, strict=True):
        graph_assert(inputs[label].dim() == len(formulas), f"{label} needs {len(formulas)} axes")
        for axis, formula in enumerate(formulas):
            size, name = inputs[label].size(axis), f"{label}.shape[{axis}]"
            if formula.is_number:
                graph_assert(size == int(formula), f"{name} is not {formula}; {ADVICE}")
                continue
            sizes[formula], labels[formula] = size.node, sympy.Symbol(name, integer=True)
            seen[formula] = example.shape[axis]

    def symbols(extent: Extent) -> list[sympy.Expr]:
        pairs = zip(sample.tensors, notes.sizes, strict=True)
        found = [formulas[axis] for x, formulas in pairs for axis in sample.axes(x, extent)]
        return [formula for formula in found if formula in sizes]

    several = [] if "batch" in ones else [batch >= 2 for batch in symbols("batch")]
    for condition in dict.fromkeys([*notes.conditions, *several]):
        if not can_be_written(condition):  # It is known to hold for the example's sizes.
            condition = sympy.And(*[sympy.Eq(s, seen[s]) for s in condition.free_symbols])
        message = f"the input breaks the condition {condition.xreplace(labels)}; {ADVICE}"
        for free in map(symbols, ones):
            if not condition.free_symbols.isdisjoint(free):
                as_two = condition.xreplace(dict.fromkeys(free, sympy.Integer(2)))
                condition |= sympy.And(as_two, *[sympy.Eq(symbol, 1) for symbol in free])
        graph.call_function(graph_assert, (write(graph, condition, sizes), message))


def _names(model: torch.nn.Module) -> Iterator[str]:
    """The model's own names for its arguments, as far as it has any."""
    for parameter in inspect.signature(model.forward).parameters.values():
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield parameter.name
    yield from (f"argument_{index}" for index in itertools.count())
