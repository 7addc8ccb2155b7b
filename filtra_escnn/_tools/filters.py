"""A layer's base filters: the ordinary filters that FILTRA rotates and reflects."""

import math

import numpy as np
import torch
from torch import Tensor

from .._basis.basis import FiltraBasis
from .._conv.convolution import Convolution
from .._hosts.layers import convolution_of
from .._hosts.protocols import HostLayer
from .._math.grid import tap_covariance
from .._torch import own_parameters


def base_filters(layer: HostLayer) -> Tensor:
    """Read the filter of each output field's first channel. The other channels are its transforms.

    Args:
        layer: a convolution in a FILTRA basis, whose output fields are all regular.

    Returns:
        A new tensor, [output fields, input channels / groups, kernel_size, kernel_size]. Volumes
        have one more side.

    >>> import filtra_escnn
    >>> from escnn import gspaces, nn
    >>> space = gspaces.rot2dOnR2(8)
    >>> rgb = nn.FieldType(space, [space.trivial_repr] * 3)
    >>> layer = filtra_escnn.R2Conv(rgb, nn.FieldType(space, [space.regular_repr] * 16), 7)
    >>> filtra_escnn.base_filters(layer).shape
    torch.Size([16, 3, 7, 7])
    """
    convolution, basis = _checked(layer)
    with torch.no_grad():
        kernel = convolution.dense.oriented(convolution.dense.expand(layer)[0])
    return kernel[basis.targets[0].channels[:, 0].tolist()]


def set_base_filters(layer: HostLayer, filters: Tensor | np.ndarray) -> float:
    """Make each output field's first channel respond as a given filter does, as nearly as it can.

    Args:
        layer: a convolution in a FILTRA basis, whose output fields are all regular. Its `weights`
            are changed in place, and its bias is left alone.
        filters: [output fields, input channels / groups, kernel_size, kernel_size], such as the
            `weight` of a `torch.nn.Conv2d`, or of a `Conv3d` for volumes. A tensor or an array, of
            any real dtype.

    Returns:
        The residual: the relative error of the response to typical images.

    >>> import torch, filtra_escnn
    >>> from escnn import gspaces
    >>> space = gspaces.rot2dOnR2(8)
    >>> image, features = space.type(space.trivial_repr), space.type(space.regular_repr)
    >>> layer = filtra_escnn.R2Conv(image, features, 3)
    >>> sobel = torch.tensor([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    >>> filtra_escnn.set_base_filters(layer, sobel[None, None]) < 1e-6
    True
    """
    convolution, basis = _checked(layer)
    sides = [convolution.geometry.kernel_size] * convolution.geometry.dimensions
    shape = [len(basis.targets[0].channels), basis.expansion.in_size, *sides]
    if not isinstance(filters, Tensor | np.ndarray | list):
        raise TypeError(
            f"filters is a {type(filters).__name__}; use a tensor, such as a Conv2d's weight"
        )
    # numpy's copy has no negative strides, which torch refuses and a flipped array has.
    filters = filters.detach() if isinstance(filters, Tensor) else torch.tensor(np.array(filters))
    if list(filters.shape) != shape:
        raise ValueError(
            f"filters has shape {list(filters.shape)}; this layer needs {shape}, which is "
            f"[output fields, input channels / groups{', kernel_size' * len(sides)}]"
        )
    if filters.is_complex() or not filters.isfinite().all():
        raise ValueError("filters has complex, infinite or NaN values; use finite real ones")
    if "weights" not in own_parameters(layer):
        raise ValueError("layer has no plain weights to set; remove any pruning or parametrisation")
    with torch.no_grad():
        rows = filters.cpu().double().flatten(2)
        layer.weights.copy_(basis.expansion.fit_first_rows(rows))
    return response_gap(base_filters(layer), filters)


def response_gap(new: Tensor, old: Tensor) -> float:
    """The relative difference between two filters' responses to typical images."""
    metric = torch.from_numpy(tap_covariance(old.shape[-1], old.dim() - 2))
    new, old = (kernel.cpu().double().reshape(-1, len(metric)) for kernel in (new, old))
    error, whole = (float((taps @ metric * taps).sum()) for taps in (new - old, old))
    return math.sqrt(error / whole) if error else 0.0


def _checked(layer: HostLayer) -> tuple[Convolution, FiltraBasis]:
    convolution = convolution_of(layer) if isinstance(layer, torch.nn.Module) else None
    if (
        convolution is None
        or not isinstance(convolution.basis, FiltraBasis)
        or not convolution.geometry.dimensions
    ):
        raise TypeError(
            f"layer is a {type(layer).__name__} with no FILTRA filters; use an R2Conv or an "
            "R3Conv that was built with basis='filtra-full', say"
        )
    if not all(fields.kind.is_regular for fields in convolution.basis.targets):
        raise ValueError(
            f"layer has out_type={layer.out_type}, and only regular fields have base filters; "
            "use a layer whose output fields are all regular"
        )
    return convolution, convolution.basis
