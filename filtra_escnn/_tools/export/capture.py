"""Recording a model with `torch.export`."""

from dataclasses import dataclass, field

import sympy
import torch
from torch.export import Dim, ExportedProgram

from ... import _torch
from .examples import Examples


@dataclass
class Notes:
    """What a program does not say about itself."""

    sizes: list[list[sympy.Expr]] = field(default_factory=list)  # Of each input: symbols or fixed.
    conditions: list[sympy.Basic] = field(default_factory=list)  # Under which the program holds.
    outputs: object = None  # Nested as the model's are, with each one's place in the program's.


def capture(model: torch.nn.Module, examples: Examples) -> tuple[ExportedProgram, Notes]:
    """Every size is left free but those of 1. Tracing leaves the model with fake tensors."""
    notes = Notes()

    # The model is no submodule, or torch would object to each tensor that a `forward` stores.
    class Flat(torch.nn.Module):
        def forward(self, tensors: list[torch.Tensor]) -> list[object]:
            notes.sizes = [[_formula(size) for size in x.shape] for x in tensors]
            sizes: list[object] = [size for x in tensors for size in x.shape]
            symbolic = [size for size in sizes if isinstance(size, torch.SymInt)]
            outputs, nesting = _torch.pytree.tree_flatten(examples.call(model, tensors))
            notes.outputs = _torch.pytree.tree_unflatten(range(len(outputs)), nesting)
            if symbolic:
                notes.conditions = _torch.take_size_conditions(symbolic[0])
            return outputs

    tensors = [x.clone() for x in examples.tensors]
    free = [{axis: Dim.AUTO for axis, size in enumerate(x.shape) if size > 1} for x in tensors]
    with _torch.one_is_like_any_size():
        program = torch.export.export(Flat(), (tensors,), dynamic_shapes=(free,), strict=False)
    return program, notes


def _formula(size: int | torch.SymInt) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)
