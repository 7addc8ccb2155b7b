"""Following the references that a model holds, into its closures and hooks too."""

import dis
import gc
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from types import CodeType, FrameType, FunctionType, ModuleType

import torch

from .._hosts import HOST_NAMES
from .._hosts.geometric import basis_descriptions, is_group_theory
from .._torch import own_modules

# Their global variables hold no user's model.
LIBRARIES = {"torch", "numpy", "filtra_escnn", *HOST_NAMES, *sys.stdlib_module_names}


@dataclass
class Reached:
    target: object
    attribute: str  # The first attribute that was found to lead to it, such as "model.block.f".
    holders: list[int] = field(default_factory=list)  # The ids of what refers to it directly.


def reachable(
    model: torch.nn.Module, ends: Callable[[object], bool] = lambda part: False
) -> dict[int, Reached]:
    """All that a model leads to, by id, without looking inside anything for which `ends` holds."""
    found = {id(model): Reached(model, "model")}
    queue = deque(found.values())
    while queue:
        holder = queue.popleft()
        for suffix, part in _parts(holder.target):
            if id(part) not in found:
                found[id(part)] = Reached(part, holder.attribute + suffix)
                if not ends(part):
                    queue.append(found[id(part)])
            found[id(part)].holders.append(id(holder.target))
    return found


def _parts(thing: object) -> Iterator[tuple[str, object]]:
    kind = type(thing)  # Not `isinstance`, which a proxy answers for its target.
    if issubclass(kind, type | ModuleType | FrameType | torch.Tensor) or is_group_theory(thing):
        return
    if issubclass(kind, torch.nn.Module) and isinstance(thing, torch.nn.Module):
        forward = getattr(kind, "forward", None)  # A scripted module's class has none.
        attributes = [*own_modules(thing).items(), *vars(thing).items(), ("forward", forward)]
        fixed = basis_descriptions(thing)
        yield from ((f".{name}", value) for name, value in attributes if name not in fixed)
    elif isinstance(thing, FunctionType):
        captured = [*closed_over(thing).values(), *globals_read(thing).values()]
        yield from (("", part) for part in (*captured, thing.__defaults__, thing.__kwdefaults__))
    elif isinstance(thing, weakref.ref):
        yield "", thing()
    else:
        yield from (("", part) for part in gc.get_referents(thing))


def closed_over(function: FunctionType) -> dict[int, object]:
    """The values in a function's closure, by position."""
    values = {}
    for position, cell in enumerate(function.__closure__ or ()):
        with suppress(ValueError):  # The variable has no value yet.
            values[position] = cell.cell_contents
    return values


def is_library(scope: dict[str, object]) -> bool:
    """Whether these are the global variables of torch, a host or the like."""
    return str(scope.get("__name__")).partition(".")[0] in LIBRARIES


def globals_read(function: FunctionType) -> dict[str, object]:
    scope = function.__globals__
    if is_library(scope):
        return {}
    return {name: scope[name] for name in _global_names(function.__code__) if name in scope}


def _global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _global_names(instruction.argval)
