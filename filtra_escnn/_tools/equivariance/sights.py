"""The tensors that enter and leave each module in one forward pass."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import Module

from ..._hosts.geometric import is_geometric, tensor_of
from ..._hosts.protocols import FieldType
from ..calling import wrapped
from ..watching import Arguments, Nested, leaves, watching
from .inputs import Inputs, Size
from .steerable import is_steerable
from .subject import Subject, as_array, as_tensor


class Place(NamedTuple):
    module: Module | None  # None for what the whole model returns.
    is_output: bool
    path: str
    visit: int  # A module may be called more than once.


class Sight(NamedTuple):
    place: Place
    maker: Module | None  # The module whose `forward` has just made or passed it.
    values: np.ndarray
    field_type: FieldType | None  # None for a plain tensor, which may be in any layout.

    @property
    def size(self) -> Size:
        return self.values.shape[2:]


def has_weights(module: Module | None) -> bool:
    return module is not None and any(True for _ in module.parameters(recurse=False))


def observe(subject: Subject, inputs: Inputs, see: Callable[[Sight], np.ndarray | None]) -> None:
    """Show each tensor outside the steerable layers. The model goes on with what `see` returns."""
    visits: Counter[tuple[Module, bool]] = Counter()
    running: list[Module] = []

    def shown(module: Module, is_output: bool, path: str, nested: Nested) -> Nested:
        if any(map(is_steerable, running[: len(running) - is_output])):
            return nested
        for inner, leaf in leaves(nested).items():
            x = tensor_of(leaf)
            if x is None or not (x.is_floating_point() and x.dim() and x.numel()):
                continue
            place = Place(module, is_output, path + inner, visits[module, is_output])
            field_type = leaf.type if is_geometric(leaf) else None
            values = see(Sight(place, running[-1] if running else None, as_array(x), field_type))
            if values is None:
                continue
            fresh = as_tensor(values, x).reshape(x.shape)
            if (inner or not is_output) and x.untyped_storage().nbytes() == x.nbytes:
                undo.callback(x.copy_, x.clone())  # It may be one that outlasts the pass.
                x.copy_(fresh)  # In place, so that a skip connection gets it too.
            elif not inner:
                return wrapped(fresh, field_type)
        return nested

    def enter(module: Module, arguments: Arguments) -> Arguments:
        if module is subject.model:
            running.clear()  # A call with the wrong kind of input may have stopped halfway.
        visits[module, False] += 1
        arguments = tuple(shown(module, False, f"[{n}]", x) for n, x in enumerate(arguments))
        running.append(module)
        return arguments

    def leave(module: Module, result: Nested) -> Nested:
        visits[module, True] += 1
        result = shown(module, True, "", result)
        running.pop()
        return result

    with torch.no_grad(), ExitStack() as undo, watching(subject.model, enter, leave):
        for path, output in subject(inputs).items():
            see(Sight(Place(None, True, path, 0), None, *output))


def record(subject: Subject, inputs: Inputs) -> dict[Place, Sight]:
    sights: dict[Place, Sight] = {}

    def keep(sight: Sight) -> None:
        last = next(reversed(sights.values()), None)  # One module's output is the next one's input.
        if last is not None and np.array_equal(last.values, sight.values):
            sights[sight.place] = sight._replace(values=last.values)
        else:
            sights[sight.place] = sight._replace(values=sight.values.copy())

    observe(subject, inputs, keep)
    return sights
