"""What the modules share. They inherit from no host, and each host takes them for its own."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import torch
import wrapt
from torch import Tensor

from .._checks import whole_number
from .._hosts import HOST_NAMES
from .._hosts.geometric import is_field_type
from .._hosts.modules.channels import like
from .._hosts.modules.wrapping import points_of
from .._hosts.protocols import FieldType, GeometricTensor
from .._tools.export import export
from ._layout import layout_of


class FieldModule(torch.nn.Module):
    """Its output has the type, the dtype and the memory format of its input."""

    def __init__(self, in_type: FieldType) -> None:
        super().__init__()
        if not is_field_type(in_type):
            raise TypeError(f"in_type={in_type!r} is no field type; use a host's FieldType")
        self.in_type = self.out_type = in_type
        self._layout = layout_of(in_type)

    def evaluate_output_shape(self, input_shape: Sequence[int]) -> Sequence[int]:
        return input_shape

    def export(self) -> torch.nn.Module:
        """A host's `SequentialModule.export` calls it."""
        return export(self)

    def extra_repr(self) -> str:
        return str(self.in_type)

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_layout": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        self._layout = layout_of(self.in_type)

    def _output(self, input: GeometricTensor, y: Tensor) -> GeometricTensor:
        return self._wrapped(input, like(input.tensor, y))

    def _wrapped(self, input: GeometricTensor, y: Tensor) -> GeometricTensor:
        geometric_tensor: Callable[..., GeometricTensor] = type(input)
        return geometric_tensor(y, self.out_type, *points_of(input))

    def _equal_parts(self, argument: str, count: int) -> int:
        """The count, if that many equal parts of the channels each hold whole fields."""
        count, size = whole_number(argument, count, 1), self.in_type.size
        ends = {0, *accumulate(field.size for field in self.in_type.representations)}
        counts = (n for n in range(1, len(ends)) if size % n == 0)
        fitting = [n for n in counts if ends.issuperset(range(0, size, size // n))]
        if count not in fitting:
            raise ValueError(
                f"{argument}={count} does not divide the {size} channels into equal parts of whole "
                f"fields; use one of {', '.join(map(str, fitting))}"
            )
        return count


for _name in HOST_NAMES:
    wrapt.register_post_import_hook(
        lambda nn: nn.EquivariantModule.register(FieldModule), f"{_name}.nn"
    )
