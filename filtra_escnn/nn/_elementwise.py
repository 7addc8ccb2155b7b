"""The modules that treat each value on its own."""

from collections.abc import Callable

import torch
from torch import Tensor

from .._hosts.modules.wrapping import checked_tensor
from .._hosts.protocols import FieldType, GeometricTensor
from ._layout import permutes
from ._module import FieldModule


class Pointwise(FieldModule):
    """Apply an activation to each value of scalar, regular or quotient fields.

    Args:
        in_type: the field type of the input, and of the output.
        function: a module or a function on plain tensors, which treats all values alike.

    >>> import filtra_escnn, torch
    >>> from escnn import gspaces
    >>> space = gspaces.rot2dOnR2(8)
    >>> fields = space.type(space.regular_repr)
    >>> silu = filtra_escnn.nn.Pointwise(fields, torch.nn.SiLU())
    >>> silu(fields(torch.randn(2, 8, 9, 9))).shape
    torch.Size([2, 8, 9, 9])
    """

    def __init__(self, in_type: FieldType, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__(in_type)
        if isinstance(function, type) or not callable(function):
            raise TypeError(f"function={function!r} takes no tensor; use torch.nn.SiLU(), say")
        if not self._layout.all_permute:
            name = next(field.name for field in in_type.representations if not permutes(field))
            raise ValueError(
                f"in_type has the field {name}, on which a pointwise function is not equivariant; "
                "use scalar, regular or quotient fields, or the host's NormNonLinearity or "
                "GatedNonLinearity1"
            )
        has_slopes = isinstance(function, torch.nn.PReLU) and function.num_parameters > 1
        if has_slopes and len(in_type) < in_type.size:
            raise ValueError(
                f"function={function} gives each channel of a field its own slope; use PReLU()"
            )
        self.function = function

    def forward(self, input: GeometricTensor) -> GeometricTensor:
        return self._output(input, self.function(checked_tensor(input, self.in_type)))


class Modulation(FieldModule):
    """Multiply each field by a scale, and add a shift to each scalar, regular or quotient one.

    Call it as `modulation(input, scale, shift)`, and leave out either. Each is [fields],
    [batch, fields] or [batch, fields, *sides], as a plain tensor or a `GeometricTensor` of scalars.
    They must be invariant, like a time or a class. The shifts of other fields are ignored.

    Args:
        in_type: the field type of the input, and of the output.
        layer_scale: if given, it also learns a `weight` for each field, which starts at this value
            and multiplies the input first.

    >>> import filtra_escnn, torch
    >>> from escnn import gspaces
    >>> space = gspaces.rot2dOnR2(8)
    >>> fields = space.type(space.trivial_repr, space.irrep(1))
    >>> scale, shift = torch.tensor([[2.0, 3.0]]), torch.tensor([[0.5, 0.5]])
    >>> y = filtra_escnn.nn.Modulation(fields)(fields(torch.ones(1, 3, 1, 1)), scale, shift)
    >>> y.tensor.flatten().tolist()
    [2.5, 3.0, 3.0]
    """

    def __init__(self, in_type: FieldType, layer_scale: float | None = None) -> None:
        super().__init__(in_type)
        self.layer_scale = layer_scale
        self.weight = None if layer_scale is None else torch.nn.Parameter(torch.empty(len(in_type)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.weight is not None and self.layer_scale is not None:
            torch.nn.init.constant_(self.weight, self.layer_scale)

    def forward(
        self,
        input: GeometricTensor,
        scale: Tensor | GeometricTensor | None = None,
        shift: Tensor | GeometricTensor | None = None,
    ) -> GeometricTensor:
        y = x = checked_tensor(input, self.in_type)
        if self.weight is not None:
            y = y * self._for_each_channel("weight", self.weight, x)
        if scale is not None:
            y = y * self._for_each_channel("scale", scale, x)
        if shift is not None:
            y = y + self._for_each_channel("shift", shift, x)
        return self._output(input, y)

    def _for_each_channel(self, name: str, given: Tensor | GeometricTensor, x: Tensor) -> Tensor:
        if not isinstance(given, Tensor):
            if not hasattr(given, "tensor"):
                raise TypeError(f"{name} is a {type(given).__name__}; use a tensor")
            if not all(field.is_trivial() for field in given.type.representations):
                raise ValueError(
                    f"{name} has the type {given.type}, which is not invariant; use scalar fields, "
                    "such as those of GroupPooling or NormPool"
                )
            given = given.tensor
        values, fields = given[None] if given.ndim == 1 else given, len(self.in_type)
        if values.ndim not in (2, x.ndim) or values.shape[1] != fields or not _fits(values, x):
            raise ValueError(
                f"{name} has the shape {list(given.shape)}; use a value for each field, as in "
                f"[{fields}] or [{x.shape[0]}, {fields}]"
            )
        values = self._layout.spread(values.to(x.dtype), 1, is_shift=name == "shift")
        return values.reshape(*values.shape, *[1] * (x.ndim - values.ndim))


def _fits(values: Tensor, x: Tensor) -> bool:
    """Whether each axis but the channels' is that of x, or is repeated along it."""
    axes = [0, *range(2, values.ndim)]
    return all(values.shape[i] == x.shape[i] or values.shape[i] == 1 for i in axes)
