"""Taking a tensor apart into sets of fields, and putting it together again.

The hosts keep each set's channels in a buffer: the two ends if they are adjacent, and otherwise
all of them. Slicing by those ends reads them back from the device. Here the widths come from
Python, and a buffer is only ever used as an index.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..._torch import is_eager, transforms_are_active
from .module_types import Branching, Key, Partitioned

FEWEST_PIXELS = 16  # Below this many, a product for each field is slower than one for them all.


class FieldSet(NamedTuple):
    key: Key
    fields: int
    size: int  # Of one field.

    @property
    def width(self) -> int:
        return self.fields * self.size


class Channels(NamedTuple):
    """Sets that cover a tensor's channels, in the order of their first ones."""

    module: Partitioned
    sets: list[FieldSet]
    buffer: str  # The name of a set's buffer, with {} for its key.

    def split(self, x: Tensor) -> list[Tensor]:
        """[batch, channels, ...] to each set's [batch, fields, size, ...]."""
        if not self.are_adjacent():
            x = x.index_select(1, self.order(x.device))
        parts = x.split([each.width for each in self.sets], 1) if len(self.sets) > 1 else [x]
        return [parts[i].unflatten(1, (each.fields, each.size)) for i, each in enumerate(self.sets)]

    def join(self, parts: list[Tensor]) -> Tensor:
        """The inverse of `split`."""
        flat = [part.flatten(1, 2) for part in parts]
        y = torch.cat(flat, 1) if len(flat) > 1 else flat[0]
        return y if self.are_adjacent() else y.index_select(1, self.order(y.device).argsort())

    def spread(self, *columns: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Each column has every set's [fields], or [fields, size]. It becomes [channels]."""
        parts = []
        for i, (_, fields, size) in enumerate(self.sets):
            values = torch.stack([column[i] for column in columns])
            parts.append(values.reshape(len(columns), fields, -1).expand(-1, -1, size))
        return self.join(parts).contiguous().unbind()

    def are_adjacent(self) -> bool:
        return all(self.module._contiguous[each.key] for each in self.sets)

    def order(self, device: torch.device) -> Tensor:
        indices = []
        for each in self.sets:
            kept = attribute(self.module, self.buffer, each.key)
            indices.append(index_of(kept, self.module._contiguous[each.key], each.width, device))
        return torch.cat(indices)


def index_of(kept: Tensor, adjacent: bool, width: int, device: torch.device) -> Tensor:
    """All of a set's channels, from the buffer that a host keeps for it."""
    return torch.arange(width, device=device) + kept[0] if adjacent else kept


def attribute(module: Partitioned | Branching, pattern: str, key: Key) -> Tensor:
    return getattr(module, attribute_name(pattern, key))


def attribute_name(pattern: str, key: Key) -> str:
    return pattern.format(key).replace(".", "^")  # torch allows no dot in a name.


def by_size(module: Partitioned, buffer: str) -> Channels:
    """The channels of a module whose keys are a field's size, or that and a subfield's."""
    sets = [FieldSet(key, module._nfields[key], sizes_of(key)[0]) for key in module._contiguous]
    return Channels(module, sets, buffer)


def by_name(module: Partitioned, sizes: dict[str, int], buffer: str) -> Channels:
    """The channels of a module whose keys are the names of representations."""
    sets = [FieldSet(key, module._nfields[key], sizes[str(key)]) for key in module._contiguous]
    return Channels(module, sets, buffer)


def sizes_of(key: Key) -> tuple[int, int]:
    """The size of a field, and of its subfields. Only an induced field has more than one."""
    return key if isinstance(key, tuple) else (int(key), int(key))


def mixed(matrix: Tensor, fields: Tensor) -> Tensor:
    """A matrix times each field of [batch, fields, size, ...], at each pixel."""
    if fields.ndim == 3 or (is_eager() and fields.shape[3:].numel() < FEWEST_PIXELS):
        return torch.einsum("oi,bfi...->bfo...", matrix, fields)  # It transposes them by a copy.
    y = matrix @ fields.flatten(3)
    return y if fields.ndim == 4 else y.unflatten(3, fields.shape[3:])


def lengths(subfields: Tensor) -> Tensor:
    """The norms along axis 3, which is kept. At zero, their gradient is zero."""
    # On the CPU, torch's norm is scalar along any axis but the last. Half precision would overflow.
    is_slow = subfields.is_cpu and subfields.ndim > 4 and subfields.shape[3] > 1
    if not is_slow or subfields.dtype.itemsize < 4:
        return torch.linalg.vector_norm(subfields, dim=3, keepdim=True)
    squares = (subfields * subfields).sum(3, keepdim=True)
    are_zero = squares == 0
    return squares.masked_fill(are_zero, 1).sqrt().masked_fill(are_zero, 0)


def like(x: Tensor, y: Tensor) -> Tensor:
    """y with the dtype and the memory format of x. It is copied only if they differ."""
    y = y if y.dtype == x.dtype else y.to(x.dtype)
    if x.is_contiguous():
        return y.contiguous()
    last = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
    can_ask = x.ndim in (4, 5) and not transforms_are_active()  # vmap knows only one format.
    if can_ask and x.is_contiguous(memory_format=last):
        return y.contiguous(memory_format=last)
    return torch.empty_like(x).copy_(y)
