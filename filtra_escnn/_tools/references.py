"""Following the references that a model holds, into its closures and hooks too."""

import dis
import gc
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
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


def reachable(
    model: torch.nn.Module | list[FunctionType], ends: Callable[[object], bool] = lambda part: False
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
        captured = [thing.__closure__, *_globals_read(thing)]
        yield from (("", part) for part in (*captured, thing.__defaults__, thing.__kwdefaults__))
    elif isinstance(thing, weakref.ref):
        yield "", thing()
    else:
        yield from (("", part) for part in gc.get_referents(thing))


def is_library(scope: dict[str, object]) -> bool:
    """Whether these are the global variables of torch, a host or the like."""
    return str(scope.get("__name__")).partition(".")[0] in LIBRARIES


def _globals_read(function: FunctionType) -> list[object]:
    scope = function.__globals__
    if is_library(scope):
        return []
    return [scope[name] for name in _global_names(function.__code__) if name in scope]


def _global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _global_names(instruction.argval)
