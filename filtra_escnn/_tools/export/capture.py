"""Recording a model with `torch.export`."""

import inspect
from collections.abc import Callable, Iterator, Sized
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import FunctionType, GenericAlias, ModuleType

import sympy
import torch
from torch.export import Dim, ExportedProgram
from torch.overrides import TorchFunctionMode

from ... import _torch
from ..references import is_library, reachable
from .sample import Nested, Sample

Index = int | slice | torch.Tensor | tuple | None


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
            with _KnownIntegers():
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


class _KnownIntegers(TorchFunctionMode):
    """Reads the model's own integer tensors where they serve as numbers, as in `x[: span[1]]`.

    torch.export would take those for unknown sizes, and guess at them.
    """

    READS = "__getitem__", "__index__", "__int__", "item", "tolist", "unbind"

    def __torch_function__(
        self, function: Callable, types: tuple, arguments: tuple = (), keywords: dict | None = None
    ) -> Nested:
        name = getattr(function, "__name__", "")
        is_read = name in self.READS and _is_known(arguments[0])
        if is_read and all(type(other) is int for other in arguments[1:]):
            with _torch.outside_the_trace():
                return function(*arguments, **keywords or {})
        if name in ("__getitem__", "__setitem__"):
            arguments = arguments[0], _with_numbers(arguments[1]), *arguments[2:]
        return function(*arguments, **keywords or {})


def _is_known(value: Nested) -> bool:
    return type(value) is torch.Tensor and value.dtype in (torch.int32, torch.int64)


def _with_numbers(index: Index) -> Index:
    if type(index) is tuple:
        return tuple(map(_with_numbers, index))
    bounds = (index.start, index.stop, index.step) if type(index) is slice else ()
    if not any(map(_is_known, bounds)):
        return index
    with _torch.outside_the_trace():
        return slice(*(int(bound) if _is_known(bound) else bound for bound in bounds))


def _length(thing: Sized) -> int:
    """Python's `len(x)` must return an int, which would fix the batch size."""
    return thing.shape[0] if isinstance(thing, torch.Tensor) else len(thing)


class _LikeType(type):
    """Makes `_Type` answer as `type` does. A metaclass that derives from it is an ordinary one."""

    def __call__(cls, *arguments: object, **keywords: object) -> type:
        if cls is not _Type:
            return super().__call__(*arguments, **keywords)
        found = _torch.real_type(type(*arguments, **keywords))
        return _Type if found is type else found

    def __instancecheck__(cls, thing: object) -> bool:
        return type.__instancecheck__(type if cls is _Type else cls, thing)

    def __subclasscheck__(cls, other: type) -> bool:
        return type.__subclasscheck__(type if cls is _Type else cls, other)

    def __getitem__(cls, item: type) -> GenericAlias:
        return GenericAlias(type, item)


class _Type(type, metaclass=_LikeType):
    """Python's `type(x)` would show the tracer's stand-in, which is not `torch.Tensor`."""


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
            for name, shadow in ("len", _length), ("type", _Type):
                if name not in scope and not is_library(scope):
                    scope[name] = shadow
                    undo.callback(scope.pop, name)
        yield


def _formula(size: int | torch.SymInt) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)
