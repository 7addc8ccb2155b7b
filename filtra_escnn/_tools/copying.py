"""Copying a model so that the copy runs its own layers."""

import copy
import functools
import weakref
from types import BuiltinMethodType, CellType, FunctionType, MethodType
from typing import TypeVar

import torch

from .._hosts.geometric import basis_descriptions, is_group_theory
from .references import Reached, closed_over, globals_read, reachable

Model = TypeVar("Model", bound=torch.nn.Module)
Part = TypeVar("Part")


def copy_model(model: Model) -> Model:
    """`copy.deepcopy`, made to work on any model, or a `TypeError` that names an attribute.

    Alone, it fails on tensors that have a graph, such as a stock layer's filter in eval mode, and
    on the groups of 3-D space. And it shares functions, so that `lambda x: self.conv(x)` in the
    copy would run the original's layer.
    """
    held = reachable(model, ends=lambda part: isinstance(part, FunctionType))
    copies: dict[int, object] = {}
    for key, reference in held.items():
        part = reference.target
        if is_group_theory(part):
            copies[key] = part
        elif isinstance(part, torch.nn.Module):
            copies |= {id(shared): shared for shared in basis_descriptions(part).values()}
        elif isinstance(part, torch.nn.UninitializedBuffer):
            copies[key] = copy.copy(part)
        elif isinstance(part, torch.Tensor) and not part.is_leaf:
            copies[key] = part.detach().clone()
    copied = copy.deepcopy(model, copies)

    successors = {
        key: copies[key] for key in held.keys() & copies if copies[key] is not held[key].target
    }
    found = reachable(copied, ends=lambda part: id(part) in successors)
    if found.keys() & successors:
        _Redirection(successors, found).of(copied)
        found = reachable(copied, ends=lambda part: id(part) in successors)

    originals = {_identity(held[key].target) for key in successors} - {None}
    own = set(map(id, copies.values()))
    for key, reference in found.items():
        if key not in own and _identity(reference.target) in originals:
            raise TypeError(
                f"{reference.attribute} holds a {type(reference.target).__name__} of the model in "
                "a way that a copy cannot follow; make it a method that reaches it through self"
            )
    return copied


def _identity(part: object) -> int | None:
    """Equal for a module and itself, and for tensors that share memory. None for all else."""
    if isinstance(part, torch.nn.Module):
        return id(part)
    if type(part) in (torch.Tensor, torch.nn.Parameter) and isinstance(part, torch.Tensor):
        return (part.layout == torch.strided and part.untyped_storage().data_ptr()) or id(part)
    return None


class _Redirection:
    """Points a copy at its own parts. What it shares with the original is rebuilt, not changed."""

    def __init__(self, successors: dict[int, object], found: dict[int, Reached]) -> None:
        self.done = dict(successors)
        self.own = set(map(id, successors.values()))
        self.misled: set[int] = set()  # All that leads to a part of the original.
        pending = list(found.keys() & successors)
        while pending:
            holders = set(found[pending.pop()].holders) - self.misled
            self.misled |= holders
            pending += holders

    def of(self, thing: Part) -> Part:
        if id(thing) in self.misled and id(thing) not in self.done:
            self.done[id(thing)] = thing  # A cycle ends here.
            self.done[id(thing)] = self._rebuilt(thing)
        return self.done.get(id(thing), thing)  # type: ignore[return-value]

    def _rebuilt(self, thing: object) -> object:
        if isinstance(thing, FunctionType):
            return self._function(thing)
        if isinstance(thing, MethodType):
            return MethodType(self.of(thing.__func__), self.of(thing.__self__))
        if isinstance(thing, BuiltinMethodType):
            return getattr(self.of(thing.__self__), thing.__name__)
        if type(thing) is functools.partial:
            keywords = {name: self.of(value) for name, value in thing.keywords.items()}
            return functools.partial(self.of(thing.func), *map(self.of, thing.args), **keywords)
        if type(thing) is weakref.ref:
            return weakref.ref(self.of(thing()))
        if type(thing) is tuple:
            return tuple(map(self.of, thing))
        if isinstance(thing, dict | list) or hasattr(thing, "__dict__"):
            return self._refilled(thing)
        return thing

    def _refilled(self, thing: object) -> object:
        shell = thing if id(thing) in self.own else copy.copy(thing)
        if shell is thing and id(thing) not in self.own:
            return thing
        self.done[id(thing)] = shell
        if isinstance(shell, list):
            shell[:] = map(self.of, shell)
        else:
            table = shell if isinstance(shell, dict) else vars(shell)
            table.update({key: self.of(value) for key, value in table.items()})
        return shell

    def _function(self, old: FunctionType) -> FunctionType:
        cells = list(old.__closure__ or ())
        for position, value in closed_over(old).items():
            if self.of(value) is not value:
                cells[position] = CellType(self.of(value))
        moved = {k: self.of(v) for k, v in globals_read(old).items() if self.of(v) is not v}
        scope = {**old.__globals__, **moved} if moved else old.__globals__
        defaults = tuple(map(self.of, old.__defaults__ or ()))
        new = FunctionType(old.__code__, scope, old.__name__, defaults, tuple(cells))
        new.__kwdefaults__ = {k: self.of(v) for k, v in (old.__kwdefaults__ or {}).items()}
        vars(new).update(vars(old))
        return new
