"""Attention. A head holds whole fields, so the product of a query and a key is invariant."""

import torch
import torch.nn.functional as F

from .._checks import whole_number
from .._hosts.geometric import owner
from .._hosts.modules.wrapping import checked_tensor
from .._hosts.protocols import FieldType, GeometricTensor
from ._convolution import convolution
from ._module import FieldModule


class SelfAttention(FieldModule):
    """Let each pixel of a sample attend to all of them. It adds no residual and no positions.

    Its projections, `qkv` and `out`, are the host's 1×1 convolutions or `Linear`s. They follow
    `use_basis`. Outside a block they are "filtra-smooth", wherever that covers the fields.

    With no base space, a sample is one token. `attention(input, tokens=n)` takes each n rows in
    turn as a sequence.

    Args:
        in_type: the field type of the input, and of the output.
        heads: the number of heads. Each has as many channels, and must hold whole fields.

    >>> import filtra_escnn, torch
    >>> from escnn import gspaces
    >>> space = gspaces.flipRot2dOnR2(4)
    >>> fields = space.type(*[space.regular_repr] * 4)
    >>> filtra_escnn.nn.SelfAttention(fields, heads=2)(fields(torch.randn(2, 32, 5, 5))).shape
    torch.Size([2, 32, 5, 5])
    """

    def __init__(self, in_type: FieldType, heads: int = 1) -> None:
        super().__init__(in_type)
        self.heads = self._equal_parts("heads", heads)
        tripled = owner(in_type).nn.FieldType(in_type.gspace, list(in_type.representations) * 3)
        self.qkv, self.out = convolution(in_type, tripled), convolution(in_type, in_type)

    def extra_repr(self) -> str:
        return f"{self.in_type}, heads={self.heads}"

    def forward(self, input: GeometricTensor, tokens: int | None = None) -> GeometricTensor:
        x = checked_tensor(input, self.in_type)
        if x.ndim != 2 + self.in_type.gspace.dimensionality:
            raise ValueError(f"input has the shape {list(x.shape)}; use a grid, or no base space")
        qkv = self.qkv(input).tensor.movedim(1, -1).contiguous()  # The fused kernels need it so.
        if x.ndim > 2 and tokens is None:
            qkv = qkv.flatten(1, -2)
        else:
            qkv = qkv.unflatten(0, (-1, _checked_tokens(tokens, x)))
        query, key, value = qkv.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        y = F.scaled_dot_product_attention(query, key, value).transpose(1, 2)
        y = y.reshape(x.shape[0], *x.shape[2:], x.shape[1]).movedim(-1, 1)
        return self._output(input, self.out(self._wrapped(input, y)).tensor)


def _checked_tokens(tokens: int | None, x: torch.Tensor) -> int:
    if tokens is None:
        return 1
    if x.ndim > 2:
        raise ValueError(
            f"tokens={tokens} is for no base space; leave it out, as pixels are tokens"
        )
    if x.shape[0] % whole_number("tokens", tokens, 1):
        raise ValueError(f"tokens={tokens} leaves rows over; use a divisor of {x.shape[0]}")
    return tokens
