"""The four norms. They differ only in the values that share a mean and a variance."""

import math
from numbers import Real

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Parameter

from .._hosts.modules.wrapping import checked_tensor
from .._hosts.protocols import FieldType, GeometricTensor
from .._torch import is_eager
from ._layout import AlikeFields, Layout
from ._module import FieldModule


class _Norm(FieldModule):
    groups: int | None = 1  # None makes each field a group.
    spans_pixels = False
    centres = True

    def __init__(
        self, in_type: FieldType, eps: float | None = 1e-5, affine: bool = True, bias: bool = True
    ) -> None:
        super().__init__(in_type)
        if eps is not None and not (isinstance(eps, Real) and eps >= 0):
            raise ValueError(f"eps={eps!r} cannot be added to a variance; use 1e-5, say")
        self.eps = eps
        self.weight = Parameter(torch.ones(len(in_type))) if affine else None
        has_bias = affine and bias and self._layout.any_permutes
        self.bias = Parameter(torch.zeros(len(in_type))) if has_bias else None

    def reset_parameters(self) -> None:
        for parameter, value in (self.weight, 1), (self.bias, 0):
            if parameter is not None:
                torch.nn.init.constant_(parameter, value)

    def extra_repr(self) -> str:
        groups = f"groups={self.groups}, " if self.spans_pixels and self.groups else ""
        return f"{self.in_type}, {groups}eps={self.eps}"

    def forward(self, input: GeometricTensor) -> GeometricTensor:
        x = checked_tensor(input, self.in_type)
        precise = torch.promote_types(x.dtype, torch.float32)
        eps = torch.finfo(precise).eps if self.eps is None else self.eps
        y = self._by_group_norm(x, eps) if self.spans_pixels else self._by_layer_norm(x, eps)
        return self._output(input, self._by_formula(x.to(precise), eps) if y is None else y)

    def _by_group_norm(self, x: Tensor, eps: float) -> Tensor | None:
        """None where torch's operator does not apply."""
        if not (self._layout.all_permute and (self.groups or len(self._layout.runs) == 1)):
            return None
        return torch.group_norm(x, self.groups or len(self.in_type), *self._affine(x), eps)

    def _by_layer_norm(self, x: Tensor, eps: float) -> Tensor | None:
        """None where torch's operator does not apply, or its two transposes would be slower."""
        applies = self._layout.all_permute if self.centres else self.bias is None
        if not applies or (x.is_cpu and is_eager() and x.stride(1) > 1):
            return None
        last, size, (weight, bias) = x.movedim(1, -1), [self.in_type.size], self._affine(x)
        if self.centres:
            return F.layer_norm(last, size, weight, bias, eps).movedim(-1, 1)
        return F.rms_norm(last, size, weight, eps).movedim(-1, 1)

    def _affine(self, x: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """The weight and the bias of each channel."""
        weight, bias, spread = self.weight, self.bias, self._layout.spread
        return (
            None if weight is None else spread(weight, 0).to(x.dtype),
            None if bias is None else spread(bias, 0, is_shift=True).to(x.dtype),
        )

    def _by_formula(self, x: Tensor, eps: float) -> Tensor:
        layout, shape = self._layout, (1, -1, *[1] * (x.ndim - 2))
        if self.centres and layout.all_permute:
            x = x - self._over_channels(self._over_pixels(x))
        elif self.centres and layout.any_permutes:
            centred = layout.spread(x.new_ones(len(self.in_type)), 0, is_shift=True).view(shape)
            share = self._over_channels(centred).clamp(min=1 / self.in_type.size)
            x = x - self._over_channels(self._over_pixels(x) * centred) / share * centred
        y = x * (self._over_channels(self._over_pixels(x * x)) + eps).rsqrt()
        weight, bias = self._affine(x)
        y = y if weight is None else y * weight.view(shape)
        return y if bias is None else y + bias.view(shape)

    def _over_pixels(self, x: Tensor) -> Tensor:
        return _mean(x, list(range(2, x.ndim))) if self.spans_pixels and x.ndim > 2 else x

    def _over_channels(self, x: Tensor) -> Tensor:
        """The mean of each channel's group."""
        if self.groups == 1:
            return _mean(x, [1])
        groups = self._layout
        if self.groups is not None:
            groups = Layout((AlikeFields(self.groups, self.in_type.size // self.groups, True),))
        return groups.spread(groups.means(x), 1)


def _mean(x: Tensor, axes: list[int]) -> Tensor:
    """The gradient of torch's `mean` is a whole new tensor, and never channels-last."""
    return x.sum(axes, keepdim=True) / math.prod([x.shape[axis] for axis in axes])


class GroupNorm(_Norm):
    """Normalise each sample over its pixels and a group of fields.

    On scalar, regular and quotient fields it gives torch's values. Other fields count towards
    the variance and are scaled, but are neither centred nor shifted. `weight` and `bias` have one
    entry for each field.

    Args:
        in_type: the field type of the input, and of the output.
        groups: the number of groups. Each has as many channels, and must hold whole fields.
        eps: added to the variance. None is the precision of float32, or of float64.
        affine: whether it has a `weight` and a `bias`.
        bias: False leaves out only the bias.

    >>> import filtra_escnn, torch
    >>> from escnn import gspaces
    >>> space = gspaces.rot2dOnR2(8)
    >>> fields = space.type(*[space.regular_repr] * 6)
    >>> norm = filtra_escnn.nn.GroupNorm(fields, 3)
    >>> norm.weight.shape, norm(fields(torch.randn(2, 48, 9, 9))).shape
    (torch.Size([6]), torch.Size([2, 48, 9, 9]))
    """

    spans_pixels = True

    def __init__(
        self,
        in_type: FieldType,
        groups: int,
        eps: float | None = 1e-5,
        affine: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__(in_type, eps, affine, bias)
        self.groups = self._equal_parts("groups", groups)


class InstanceNorm(_Norm):
    """A `GroupNorm` in which each field is a group, whatever its size.

    >>> import filtra_escnn
    >>> from escnn import gspaces
    >>> space = gspaces.rot2dOnR2(8)
    >>> filtra_escnn.nn.InstanceNorm(space.type(space.regular_repr, space.irrep(1))).weight.shape
    torch.Size([2])
    """

    groups, spans_pixels = None, True


class LayerNorm(_Norm):
    """Normalise each pixel over its channels. The arguments and the rules are `GroupNorm`'s.

    >>> import filtra_escnn, torch
    >>> from escnn import gspaces
    >>> space = gspaces.rot2dOnR2(2)
    >>> fields = space.type(space.regular_repr)
    >>> x = fields(torch.tensor([3.0, 7.0]).view(1, 2, 1, 1))
    >>> filtra_escnn.nn.LayerNorm(fields, eps=0)(x).tensor.flatten().tolist()
    [-1.0, 1.0]
    """


class RMSNorm(_Norm):
    """A `LayerNorm` that subtracts no mean. Like torch's, it has no bias by default.

    >>> import filtra_escnn, torch
    >>> from escnn import gspaces
    >>> space = gspaces.rot2dOnR2(8)
    >>> vectors = space.type(space.irrep(1))
    >>> x = vectors(torch.tensor([4.0, -4.0]).view(1, 2, 1, 1))
    >>> filtra_escnn.nn.RMSNorm(vectors, eps=0)(x).tensor.flatten().tolist()
    [1.0, -1.0]
    """

    centres = False

    def __init__(
        self, in_type: FieldType, eps: float | None = None, affine: bool = True, bias: bool = False
    ) -> None:
        super().__init__(in_type, eps, affine, bias)
