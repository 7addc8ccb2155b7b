"""Recording a model with `torch.export`."""

import inspect
from collections.abc import Iterator, Sized
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import FunctionType, ModuleType

import sympy
import torch
from torch.export import Dim, ExportedProgram

from ... import _torch
from ..references import is_library, reachable
from .sample import Nested, Sample


@dataclass
class Notes:
    """What a program does not say about itself."""

    sizes: list[list[sympy.Expr]] = field(default_factory=list)  # Of each input: symbols or fixed.
    conditions: list[sympy.Basic] = field(default_factory=list)  # Under which the program holds.
    outputs: Nested = None  # As the model's are, with each one's place in the program's.


def capture(model: torch.nn.Module, sample: Sample) -> tuple[ExportedProgram, Notes]:
    """Every size is left free but those of 1. Tracing leaves the model with fake tensors."""
    notes = Notes()

    # The model is no submodule, or torch would object to each tensor that a `forward` stores.
    class Flat(torch.nn.Module):
        def forward(self, tensors: list[torch.Tensor]) -> list[Nested]:
            notes.sizes = [[_formula(size) for size in x.shape] for x in tensors]
            sizes: list[int | torch.SymInt] = [size for x in tensors for size in x.shape]
            symbolic = [size for size in sizes if isinstance(size, torch.SymInt)]
            outputs, nesting = _torch.pytree.tree_flatten(sample.call(model, tensors))
            notes.outputs = _torch.pytree.tree_unflatten(range(len(outputs)), nesting)
            if symbolic:
                notes.conditions = _torch.take_size_conditions(symbolic[0])
            return outputs

    tensors = [x.clone() for x in sample.tensors]
    free = [{axis: Dim.AUTO for axis, size in enumerate(x.shape) if size > 1} for x in tensors]
    with _torch.few_size_conditions(), _shadowed_builtins(model):
        program = torch.export.export(Flat(), (tensors,), dynamic_shapes=(free,), strict=False)
    return program, notes


def _length(thing: Sized) -> int:
    """Python's `len(x)` must return an int, which would fix the batch size."""
    return thing.shape[0] if isinstance(thing, torch.Tensor) else len(thing)


class _Type:
    """Python's `type(x)` would show the tracer's stand-in, which is not `torch.Tensor`."""

    def __call__(self, *arguments: object) -> type:
        return _torch.real_type(type(*arguments))

    def __instancecheck__(self, thing: object) -> bool:
        return isinstance(thing, type)


@contextmanager
def _shadowed_builtins(model: torch.nn.Module) -> Iterator[None]:
    """In each file of the user's that the model leads to."""
    parts = [reference.target for reference in reachable(model).values()]
    scopes = [vars(part) for part in parts if type(part) is ModuleType]
    classes = {cls for module in model.modules() for cls in type(module).__mro__}
    parts += [
        inspect.unwrap(method)
        for cls in classes
        for method in vars(cls).values()
        if callable(method)
    ]
    scopes += [part.__globals__ for part in parts if type(part) is FunctionType]
    with ExitStack() as undo:
        for scope in scopes:
            for name, shadow in ("len", _length), ("type", _Type()):
                if name not in scope and not is_library(scope):
                    scope[name] = shadow
                    undo.callback(scope.pop, name)
        yield


def _formula(size: int | torch.SymInt) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)
