"""A model's steerable layers, which tie channels to pixels. All the rest can be tested exactly.

Replace each layer L by A L A⁻¹, where A moves the channels alone or the pixels alone. If all that
lies between the layers commutes with A, so does the model, and no pixel is ever interpolated.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
from torch.nn import Module

from ..._hosts.geometric import geometric, is_geometric
from ..._hosts.host import LAYERS, OTHER_LAYERS, is_hosts
from ..watching import Arguments, Nested, watching
from .actions import Move
from .inputs import Size
from .subject import Subject, as_array, as_tensor

SAMPLING = "FourierPointwise", "QuotientFourierPointwise"  # These are equivariant only roughly.


def is_steerable(module: Module | None) -> bool:
    return is_hosts(module, *LAYERS, *OTHER_LAYERS, *SAMPLING)


@contextmanager
def conjugated(subject: Subject, move: Move) -> Iterator[None]:
    """Make each steerable layer commute with a move, unless that is a true turn."""
    running: list[Module] = []

    def moved(x: Nested, undo: bool) -> Nested:
        if len(running) > 1 or not is_geometric(x):
            return x
        values = subject.action(x.type).moved(move, as_array(x.tensor), undo)
        return geometric(as_tensor(values, x.tensor), x.type)

    def enter(module: Module, arguments: Arguments) -> Arguments | None:
        if not is_steerable(module):
            return None
        running.append(module)
        return tuple(moved(x, undo=True) for x in arguments)

    def leave(module: Module, result: Nested) -> Nested:
        if is_steerable(module):
            result = moved(result, undo=False)
            running.pop()
        return result

    with watching(subject.model, enter, leave) if move.group else nullcontext():
        yield


def span(module: Module | None) -> int:
    size, dilation = (getattr(module, name, 1) for name in ("kernel_size", "dilation"))
    return int((np.max(size) - 1) * np.max(dilation) + 1)


def is_transposed(layer: Module | None) -> bool:
    return hasattr(layer, "output_padding")


def stride_and_padding(layer: Module | None, dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    stride, padding = getattr(layer, "stride", 1), getattr(layer, "padding", 0)
    padding = {"same": (span(layer) - 1) // 2, "valid": 0}.get(str(padding), padding)
    return np.broadcast_to(stride, dimensions), np.broadcast_to(padding, dimensions)


def is_off_centre(layer: Module | None, given: Size, made: Size, matrix: np.ndarray) -> bool:
    """Whether a layer's last window misses the last pixel, along an axis that this matrix moves."""
    fine, coarse = np.array((made, given) if is_transposed(layer) else (given, made), int)
    stride, padding = stride_and_padding(layer, len(given))
    misses = (coarse - 1) * stride + span(layer) != fine + 2 * padding
    return any(m and g < 1 - 1e-9 for m, g in zip(misses[::-1], matrix.diagonal(), strict=False))
