"""The convolution that the package's own modules and models are built of."""

import torch

from .._conv.options import ClassDefault
from .._hosts.filtra import basis_refusal
from .._hosts.geometric import owner
from .._hosts.protocols import FieldType
from .._math.bases import SMOOTH


def convolution(
    source: FieldType, target: FieldType, size: int = 1, bias: bool = True
) -> torch.nn.Module:
    """The host's, padded to keep the image's size. It follows `use_basis`, or else is smooth."""
    host, dimensions = owner(source), source.gspace.dimensionality
    # The hosts keep their basis in float32, so theirs is equivariant to 1e-7 at best.
    is_covered = basis_refusal(host, SMOOTH, source, target) is None
    options = {"basis": ClassDefault(SMOOTH)} if is_covered else {}
    if dimensions == 0:
        return host.nn.Linear(source, target, bias, **options)
    layer = host.nn.R2Conv if dimensions == 2 else host.nn.R3Conv
    return layer(source, target, size, padding=size // 2, bias=bias, **options)
