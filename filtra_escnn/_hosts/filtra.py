"""The FILTRA basis as a torch module, built from a host's field types."""

from collections.abc import Callable, Iterator
from numbers import Integral

import torch
from torch import Tensor

from .._basis.basis import without_autocast
from .._basis.expansion import ElementInfo, Expansion, Recipe
from .._checks import require_one_of, whole_number
from .._conv.options import checked_options, describe
from .._math.bases import FILTRA_BASES, SMOOTH
from .._math.described_groups import stored_group
from .._math.grid import largest_kernel
from .host import Host, host_of
from .protocols import FieldType


class FiltraBasisExpansion(torch.nn.Module):
    """Turns a flat tensor of weights into an equivariant filter, for a layer or a module of yours.

    Called on weights of shape [dimension()], it returns [out_type.size, in_type.size,
    kernel_size²], with the taps row by row, or kernel_size³ for volumes. It holds no parameters and
    no buffers. It implements escnn's `BasisManager` and e2cnn's `BasisExpansion`, so their
    initialisers accept it.

    Args:
        in_type: the input's `FieldType`, from escnn or e2cnn.
        out_type: the output's, on the same gspace.
        kernel_size: the filter's side, from 1 to 33, or to 9 for volumes.
        basis: "filtra", "filtra-full" or "filtra-smooth".
        interpolation: for the first two: "kriging" (the default), "bilinear", "bicubic" or
            "nearest".

    >>> import torch, filtra_escnn
    >>> from escnn import gspaces
    >>> space = gspaces.rot2dOnR2(8)
    >>> image, features = space.type(space.trivial_repr), space.type(space.regular_repr)
    >>> expansion = filtra_escnn.FiltraBasisExpansion(image, features, 5)
    >>> weights = torch.nn.Parameter(torch.empty(expansion.dimension()))
    >>> expansion.initialize(weights)
    >>> expansion(weights).shape
    torch.Size([8, 1, 25])
    """

    __module__ = "filtra_escnn"

    def __init__(
        self,
        in_type: FieldType,
        out_type: FieldType,
        kernel_size: int,
        *,
        basis: str = "filtra",
        interpolation: str | None = None,
    ) -> None:
        require_one_of("basis", basis, FILTRA_BASES)
        options = checked_options(basis, interpolation, None)
        host = checked_host(in_type, out_type)
        if reason := size_refusal(in_type, whole_number("kernel_size", kernel_size, 1)):
            raise ValueError(reason)
        if reason := basis_refusal(host, basis, in_type, out_type):
            raise ValueError(
                f"in_type={in_type} and out_type={out_type} have no such basis: {reason}"
            )
        group, sides = host.symmetry(in_type.gspace)[0], map(host.fields, (in_type, out_type))
        self._build(Recipe(group, next(sides), next(sides), int(kernel_size), *options[:2]))

    def _build(self, recipe: Recipe) -> None:
        super().__init__()
        self.basis, self.interpolation = recipe.basis, recipe.interpolation
        self._expansion = Expansion(recipe)
        self._input_size, self._output_size = self._expansion.in_size, self._expansion.out_size
        self._follow(torch.empty(0))

    def forward(self, weights: Tensor) -> Tensor:
        with without_autocast(_floating(weights)):
            return self._expansion.filter(weights)

    def dimension(self) -> int:
        """The number of weights."""
        return self._expansion.dimension

    def initialize(self, weights: Tensor) -> None:
        """Fill the weights, in place, as those of a fresh layer."""
        with torch.no_grad(), without_autocast(_floating(weights)):
            self._expansion.initialize(weights)

    def get_element_info(self, name: int | str) -> ElementInfo:
        """The fields, the irreps and the radius that one weight belongs to."""
        if not 0 <= int(name) < self.dimension():
            raise IndexError(f"name={name!r} is out of range; use 0 to {self.dimension() - 1}")
        return self._expansion.element(int(name))

    def get_basis_info(self) -> Iterator[ElementInfo]:
        """The same for each weight, in order."""
        return self._expansion.elements()

    def get_basis_names(self) -> list[str]:
        return [str(index) for index in range(self.dimension())]

    def extra_repr(self) -> str:
        return describe(self.basis, self.interpolation)

    def _follow(self, tensor: Tensor) -> None:
        with torch.inference_mode(False):  # Or nothing here could take part in a gradient.
            self._anchor = torch.empty(0, device=tensor.device, dtype=tensor.dtype)
            self._expansion.move(tensor.device, tensor.dtype)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> torch.nn.Module:
        try:
            self._follow(fn(self._anchor))
        except NotImplementedError:  # A loader has put real weights into a layer built on meta.
            self._follow(fn(torch.empty(0, device="cpu", dtype=self._anchor.dtype)))
        return super()._apply(fn, recurse)

    def __getstate__(self) -> dict[str, object]:
        group, *rest = self._expansion.recipe
        return super().__getstate__() | {"_expansion": (*group.arguments, *rest)}

    def __setstate__(self, state: dict) -> None:
        stored, others = state["_expansion"], len(Recipe._fields) - 1
        recipe = Recipe(stored_group(*stored[:-others]), *stored[-others:])
        super().__setstate__(state | {"_expansion": Expansion(recipe)})
        self._follow(self._anchor)


def _floating(weights: Tensor) -> Tensor:
    if not isinstance(weights, Tensor) or not weights.is_floating_point():
        kind = weights.dtype if isinstance(weights, Tensor) else type(weights).__name__
        raise TypeError(f"weights is of type {kind}; use a floating-point tensor")
    return weights


def checked_host(in_type: FieldType, out_type: FieldType) -> Host:
    for argument, value in ("in_type", in_type), ("out_type", out_type):
        host = host_of(value)
        if host is None or not isinstance(value, host.nn.FieldType):
            raise TypeError(f"{argument}={value!r} is not a field type; use the host's FieldType")
    if host is None or host is not host_of(in_type):
        raise ValueError("in_type and out_type come from escnn and e2cnn; use one library for both")
    if in_type.gspace != out_type.gspace:
        raise ValueError(
            f"in_type lies on {in_type.gspace.name} and out_type on {out_type.gspace.name}; "
            "use one gspace for both"
        )
    return host


def basis_refusal(host: Host, basis: str, in_type: FieldType, out_type: FieldType) -> str | None:
    """Why this FILTRA basis does not cover these fields, and what would."""
    fields = {*in_type.representations, *out_type.representations}
    if reason := host.beyond_limits(in_type.gspace, fields):
        return f"{reason}; use basis='harmonic'"
    if host.is_continuous(in_type) and not FILTRA_BASES[basis].is_smooth:
        return (
            f"basis={basis!r} does not cover the continuous groups, such as SO(2) and SO(3); "
            f"use basis={SMOOTH!r} or basis='harmonic'"
        )
    return None


def size_refusal(in_type: FieldType, kernel_size: object) -> str | None:
    largest = largest_kernel(in_type.gspace.dimensionality)
    is_too_large = isinstance(kernel_size, Integral) and int(kernel_size) > largest
    return (
        f"kernel_size={kernel_size} is too large; use {largest} or less" if is_too_large else None
    )
