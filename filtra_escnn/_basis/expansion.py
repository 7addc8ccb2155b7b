"""A whole layer's basis: its blocks, and their places in the weights and in the filter."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import product
from typing import Any

import numpy as np
import torch

from .._math.fields import Fields, sort_fields
from .._math.group import PlanarGroup
from .._math.kernels import directions
from .._math.transforms import FilterTransforms, filter_transforms
from .averaged import AveragedBlock, copy_kernels
from .bias import bias_tables
from .block import Block
from .constants import Constants
from .rotated import OneSidedBlock, RegularBlock


class FiltraBasisExpansion(torch.nn.Module):
    """Turns a layer's flat `weights` into its filter, [out channels, in channels / groups, k²].

    It is the `basisexpansion` of a FILTRA layer, and answers the questions that the hosts'
    initialisers ask of one. It holds no parameters and no buffers.
    """

    def __init__(
        self,
        group: PlanarGroup,
        in_fields: Sequence[np.ndarray],
        out_fields: Sequence[np.ndarray],
        kernel_size: int,
        basis: str,
        interpolation: str,
    ) -> None:
        super().__init__()
        self._recipe = group, in_fields, out_fields, kernel_size, basis, interpolation
        self.basis, self.interpolation = basis, interpolation
        transforms = filter_transforms(group, kernel_size, interpolation)
        self._sources, self._targets = sort_fields(group, in_fields), sort_fields(group, out_fields)
        self._input_size = sum(fields.channels.size for fields in self._sources)
        self._output_size = sum(fields.channels.size for fields in self._targets)
        self._area = kernel_size**2

        # One row for each kind of output field; None where two kinds have no equivariant filter.
        self._table = [
            _blocks_into(target, self._sources, transforms, full=basis == "filtra-full")
            for target in self._targets
        ]
        self._blocks = [block for row in self._table for block in row if block is not None]
        self._sizes = [math.prod(block.shape) for block in self._blocks]

        # Blocks are joined kind by kind; these put the channels back in the user's order.
        in_order, out_order = _channel_order(self._sources), _channel_order(self._targets)
        self._reorders = [bool((np.diff(order) < 0).any()) for order in (out_order, in_order)]
        self.bias_size, bias_index, bias_scale = bias_tables(self._targets)
        self._constants = Constants(
            in_order=in_order, out_order=out_order, bias_index=bias_index, bias_scale=bias_scale
        )
        self.follow(torch.empty(0))

    def dimension(self) -> int:
        return sum(self._sizes)

    def forward(self, weights: torch.Tensor) -> torch.Tensor:
        with _full_precision(weights):
            pieces = iter(self._split(weights))
            rows = []
            for row, target in zip(self._table, self._targets, strict=True):
                kernels = [
                    weights.new_zeros(target.channels.size, source.channels.size, self._area)
                    if block is None
                    else block.expand(next(pieces))
                    for block, source in zip(row, self._sources, strict=True)
                ]
                rows.append(kernels[0] if len(kernels) == 1 else torch.cat(kernels, dim=1))
            kernel = rows[0] if len(rows) == 1 else torch.cat(rows)
            return self._reorder(self._reorder(kernel, 0, "out_order"), 1, "in_order")

    def coset_rows(self, weights: torch.Tensor) -> torch.Tensor:
        """Between regular fields, the filter's rows for the first element of each coset of H."""
        block = self._blocks[0]
        if len(self._blocks) > 1 or not isinstance(block, RegularBlock):
            raise ValueError("coset_rows needs regular fields on both sides")
        with _full_precision(weights):
            return self._reorder(block.coset_rows(self._split(weights)[0]), 1, "in_order")

    def expand_bias(self, bias: torch.Tensor) -> torch.Tensor:
        """One value for each output channel, from one for each trivial irrep."""
        constants = self._constants.like(bias)
        spread = bias.index_select(0, constants["bias_index"]).view(self._output_size, -1)
        return (spread * constants["bias_scale"]).sum(dim=1)

    def _split(self, weights: torch.Tensor) -> list[torch.Tensor]:
        if weights.shape != (self.dimension(),):
            raise ValueError(
                f"weights has shape {tuple(weights.shape)}; this basis needs ({self.dimension()},)"
            )
        pieces = weights.split(self._sizes) if len(self._sizes) > 1 else (weights,)
        return [piece.view(block.shape) for piece, block in zip(pieces, self._blocks, strict=True)]

    def _reorder(self, kernel: torch.Tensor, dim: int, order: str) -> torch.Tensor:
        if not self._reorders[dim]:
            return kernel
        return kernel.index_select(dim, self._constants.like(kernel)[order])

    @torch.no_grad()
    def initialize(self, weights: torch.Tensor) -> None:
        """Draw smooth filters that keep the variance of white noise, in place."""
        dtype = torch.promote_types(weights.dtype, torch.float32)
        with _full_precision(weights):
            for piece, block in zip(self._split(weights), self._blocks, strict=True):
                fan_in = sum(
                    other.source.channels.size
                    for other in self._blocks
                    if other.target is block.target
                )
                noise = torch.randn(block.shape, device=weights.device, dtype=dtype)
                deviation = math.sqrt(block.out_size * block.in_size / fan_in)
                piece.copy_(block.smooth_start(noise).mul_(deviation))

    def fit(self, kernel: torch.Tensor) -> torch.Tensor:
        """The weights whose filter is closest to this one, in least squares."""
        return torch.cat(
            [
                block.fit(
                    kernel[block.target.channels.ravel()][:, block.source.channels.ravel()]
                ).flatten()
                for block in self._blocks
            ]
        )

    def get_basis_info(self) -> Iterator[dict[str, Any]]:
        """A description of each weight's basis element, in order."""
        index = 0
        for block in self._blocks:
            describe = self._describer(block)
            for place in product(*map(range, block.shape)):
                yield describe(index, *place)
                index += 1

    def get_element_info(self, name: int | str) -> dict[str, Any]:
        index = int(name)
        if not 0 <= index < self.dimension():
            raise IndexError(f"name={name!r} is out of range; use 0 to {self.dimension() - 1}")
        position = int(np.searchsorted(np.cumsum(self._sizes), index, side="right"))
        block = self._blocks[position]
        place = np.unravel_index(index - sum(self._sizes[:position]), block.shape)
        return self._describer(block)(index, *map(int, place))

    def get_basis_names(self) -> list[str]:
        return [str(index) for index in range(self.dimension())]

    def _describer(self, block: Block) -> Callable[..., dict[str, Any]]:
        in_copies = _first_copies(self._sources, block.source)
        out_copies = _first_copies(self._targets, block.target)
        in_positions = block.source.positions.tolist()
        out_positions = block.target.positions.tolist()
        radii, per_filter = block.transforms.radii.tolist(), block.shape[3]

        def describe(index: int, out: int, filter_: int, in_: int, element: int) -> dict[str, Any]:
            link, tap = block.elements[filter_ * per_filter + element]
            return {
                "id": index,
                "in_irrep": link.in_irrep,
                "out_irrep": link.out_irrep,
                "in_irreps_position": in_copies[in_] + link.in_copy,
                "out_irreps_position": out_copies[out] + link.out_copy,
                "in_field_position": in_positions[in_],
                "out_field_position": out_positions[out],
                "radius": radii[tap],
            }

        return describe

    def follow(self, tensor: torch.Tensor) -> None:
        """Move the constants to this tensor's device and dtype."""
        # Constants made in inference mode could never take part in a gradient.
        with torch.inference_mode(False):
            self._anchor = torch.empty(0, device=tensor.device, dtype=tensor.dtype)
            for constants in [self._constants] + [block.constants for block in self._blocks]:
                constants.move(tensor.device, tensor.dtype)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        self.follow(fn(self._anchor))
        return self

    def __reduce__(self) -> tuple:
        return FiltraBasisExpansion, self._recipe, {"anchor": self._anchor, "mode": self.training}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.follow(state["anchor"])
        self.training = state["mode"]

    def extra_repr(self) -> str:
        return f"basis={self.basis!r}, interpolation={self.interpolation!r}"


def _blocks_into(
    target: Fields, sources: list[Fields], transforms: FilterTransforms, full: bool
) -> list[Block | None]:
    found: list[Any] = []
    reached: set[int] = set()
    for source in sources:
        if source.kind.is_regular or target.kind.is_regular:
            found.append(directions(transforms.group, source.kind, target.kind, full))
            reached.update(link.out_copy for link in found[-1].links)
        else:
            found.append(copy_kernels(transforms, source.kind, target.kind))
            reached.update(out_copy for out_copy, _ in found[-1])
    # The hosts' He initialiser gives unit variance to each output irrep that an element names.
    # Where that is only part of the field, the elements make up for the rest.
    dimensions = sum(len(target.kind.copies[copy].rows) for copy in reached)
    gain = math.sqrt(target.kind.size / max(dimensions, 1))

    def block(source: Fields, kernels: Any) -> Block | None:
        if source.kind.is_regular and target.kind.is_regular:
            return RegularBlock(transforms, source, target, kernels)
        if source.kind.is_regular or target.kind.is_regular:
            return OneSidedBlock(transforms, source, target, kernels, gain)
        return AveragedBlock(transforms, source, target, kernels, gain) if kernels else None

    return list(map(block, sources, found))


def _channel_order(side: list[Fields]) -> np.ndarray:
    return np.argsort(np.concatenate([fields.channels.ravel() for fields in side]))


def _first_copies(side: list[Fields], fields: Fields) -> range:
    """The number of each field's first copy of an irrep, counted over the whole side."""
    earlier = side[: [other.kind for other in side].index(fields.kind)]
    start = sum(len(other.channels) * len(other.kind.copies) for other in earlier)
    step = len(fields.kind.copies)
    return range(start, start + step * len(fields.channels), step)


def _full_precision(tensor: torch.Tensor) -> AbstractContextManager:
    """Expand in the weights' own dtype: autocast then rounds the filter once, not its factors."""
    if not tensor.is_meta and torch.is_autocast_enabled(tensor.device.type):
        return torch.autocast(tensor.device.type, enabled=False)
    return nullcontext()
