"""A whole layer's FILTRA basis: its blocks, and their places in the weights and in the filter."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, product
from typing import NamedTuple, TypedDict

import numpy as np
import torch
from torch import Tensor

from .._math.bases import FILTRA_BASES, filter_space
from .._math.fields import Fields, sort_fields
from .._math.group import TRIVIAL, Group, Irrep
from .._math.kernels import directions
from .._math.space import FilterSpace
from .block import Block
from .constants import Constants
from .irreps import IrrepBlock, copy_kernels
from .joining import JoinedBlocks
from .rotated import RegularBlock, RotatedBlock


class Recipe(NamedTuple):
    """All that decides what the weights mean. A field is its matrices at the group's generators."""

    group: Group
    in_fields: Sequence[np.ndarray]
    out_fields: Sequence[np.ndarray]
    kernel_size: int
    basis: str
    interpolation: str | None


class ElementInfo(TypedDict):
    id: int
    in_irrep: Irrep
    out_irrep: Irrep
    in_irreps_position: int
    out_irreps_position: int
    in_field_position: int
    out_field_position: int
    radius: float


class Expansion:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe, group = recipe, recipe.group
        self.space = space = filter_space(
            recipe.basis, group, recipe.kernel_size, recipe.interpolation
        )
        self.sources = sort_fields(group, recipe.in_fields)
        self.targets = sort_fields(group, recipe.out_fields)
        self.area = space.area

        full = FILTRA_BASES[recipe.basis].is_complete
        self._blocks = [
            block
            for target in self.targets
            for block in _blocks_into(target, self.sources, space, full)
        ]
        self._sizes = [math.prod(block.shape) for block in self._blocks]
        self.dimension = sum(self._sizes)

        in_order, out_order = _channel_order(self.sources), _channel_order(self.targets)
        self.in_size, self.out_size = len(in_order), len(out_order)
        self._reorders = [bool((np.diff(order) < 0).any()) for order in (out_order, in_order)]
        self._joined = None
        if not len(self.sources) == len(self.targets) == len(self._blocks) == 1:
            starts = dict(zip(self._blocks, accumulate([0, *self._sizes]), strict=False))
            self._joined = JoinedBlocks(starts, (self.out_size, self.in_size, self.area))

        # Where like fields follow each other, one stands for them all.
        one = self.targets[0]._replace(channels=self.targets[0].channels[:1])
        bias = bias_rows(self.targets if len(self.targets) > 1 or self._reorders[0] else [one])
        self.bias_size = len(bias) * (self.out_size // bias.shape[1])
        self._constants = Constants(in_order=in_order, out_order=out_order, bias=bias)

    def move(self, device: torch.device, dtype: torch.dtype) -> None:
        parts = [self._joined, *self._joined.parts] if self._joined else self._blocks
        for constants in self._constants, *(part.constants for part in parts):
            constants.move(device, dtype)

    def filter(self, weights: Tensor) -> Tensor:
        """[out channels, in channels, taps]"""
        if self._joined is not None:
            return self._joined.expand(self._checked(weights))
        kernel = self._blocks[0].expand(self._checked(weights).view(self._blocks[0].shape))
        return self._reorder(self._reorder(kernel, 0, "out_order"), 1, "in_order")

    def first_rows(self, weights: Tensor, of_cosets: bool) -> Tensor:
        block = self._blocks[0]
        if self._joined is not None or not isinstance(block, RegularBlock):
            raise ValueError("first_rows needs regular fields on both sides")
        rows = block.first_rows(self._checked(weights).view(block.shape), of_cosets)
        return self._reorder(rows, 1, "in_order")

    def bias(self, bias: Tensor) -> Tensor:
        """One value for each output channel, from one for each trivial irrep."""
        rows = self._constants.like(bias)["bias"]
        return (bias.view(self.out_size // rows.shape[1], rows.shape[0]) @ rows).view(-1)

    def bias_matrix(self) -> np.ndarray:
        return bias_rows(self.targets).T.copy()

    def _checked(self, weights: Tensor) -> Tensor:
        if weights.shape != (self.dimension,):
            raise ValueError(
                f"weights has shape {tuple(weights.shape)}; this basis needs ({self.dimension},)"
            )
        return weights

    def _reorder(self, kernel: Tensor, dim: int, order: str) -> Tensor:
        """The channels of a restricted regular field's orbits are interleaved."""
        if not self._reorders[dim]:
            return kernel
        return kernel.index_select(dim, self._constants.like(kernel)[order])

    def initialize(self, weights: Tensor) -> None:
        """Draw filters that rotate well and keep the variance of white noise, in place."""
        dtype = torch.promote_types(weights.dtype, torch.float32)
        pieces = self._checked(weights).split_with_sizes(self._sizes)
        for piece, block in zip(pieces, self._blocks, strict=True):
            into_target = [other for other in self._blocks if other.target is block.target]
            fan_in = sum(other.source.channels.size for other in into_target)
            noise = torch.randn(block.shape, device=weights.device, dtype=dtype)
            deviation = math.sqrt(block.out_size * block.in_size / fan_in)
            piece.view(block.shape).copy_(block.start(noise).mul_(deviation))

    def fit(self, kernel: Tensor) -> Tensor:
        """The weights whose response to typical images is closest to this float64 filter's."""
        metric = torch.from_numpy(self.space.covariance)
        pieces = [
            block.fit(
                kernel[block.target.channels.ravel()][:, block.source.channels.ravel()], metric
            )
            for block in self._blocks
        ]
        return torch.cat([kernel.new_empty(0), *map(torch.flatten, pieces)])

    def fit_first_rows(self, rows: Tensor) -> Tensor:
        """Like `fit`, for the first row of each output field. They must all be regular."""
        metric = torch.from_numpy(self.space.covariance)
        pieces = [
            block.fit_first_rows(rows[:, block.source.channels.ravel()], metric)
            for block in self._blocks
            if isinstance(block, RotatedBlock)
        ]
        return torch.cat([piece.flatten() for piece in pieces])

    def elements(self) -> Iterator[ElementInfo]:
        """A description of each weight's basis element, in order."""
        index = 0
        for block in self._blocks:
            describe = self._describer(block)
            for place in product(*map(range, block.shape)):
                yield describe(index, *place)
                index += 1

    def element(self, index: int) -> ElementInfo:
        position = int(np.searchsorted(np.cumsum(self._sizes), index, side="right"))
        block = self._blocks[position]
        place = np.unravel_index(index - sum(self._sizes[:position]), block.shape)
        return self._describer(block)(index, *map(int, place))

    def _describer(self, block: Block) -> Callable[..., ElementInfo]:
        in_copies = _first_copies(self.sources, block.source)
        out_copies = _first_copies(self.targets, block.target)
        in_positions = block.source.positions.tolist()
        out_positions = block.target.positions.tolist()
        radii, per_filter = block.radii.tolist(), block.shape[3]
        if self.recipe.kernel_size % 2 == 0:
            # `deltaorthonormal_init` fills only the elements of radius 0. With no centre tap, the
            # innermost ones stand in, as they do in the hosts' basis.
            outermost_first = np.argsort(block.radii, kind="stable")[::-1].tolist()
            innermost = {(block.links[e], e // per_filter): e for e in outermost_first}
            for (link, _), element in innermost.items():
                radii[element] *= link.in_irrep != link.out_irrep

        def describe(index: int, out: int, filter_: int, in_: int, element: int) -> ElementInfo:
            element += filter_ * per_filter
            link = block.links[element]
            return {
                "id": index,
                "in_irrep": link.in_irrep,
                "out_irrep": link.out_irrep,
                "in_irreps_position": in_copies[in_] + link.in_copy,
                "out_irreps_position": out_copies[out] + link.out_copy,
                "in_field_position": in_positions[in_],
                "out_field_position": out_positions[out],
                "radius": radii[element],
            }

        return describe


def _blocks_into(
    target: Fields, sources: list[Fields], space: FilterSpace, full: bool
) -> list[Block]:
    """One for each kind of input field that has an equivariant filter into this kind."""
    along, kernels = {}, {}
    reached: set[int] = set()
    for source in sources:
        if source.kind.is_regular or target.kind.is_regular:
            along[source.kind] = directions(space.group, source.kind, target.kind, full)
            reached.update(link.out_copy for link in along[source.kind].links)
        else:
            kernels[source.kind] = copy_kernels(space, source.kind, target.kind)
            reached.update(out_copy for out_copy, _ in kernels[source.kind])
    # The hosts' He initialiser gives unit variance to each output irrep that an element names.
    # Where that is only part of the field, the elements make up for the rest.
    dimensions = sum(len(target.kind.copies[copy].rows) for copy in reached)
    gain = math.sqrt(target.kind.size / max(dimensions, 1))

    def block(source: Fields) -> Block | None:
        if source.kind.is_regular and target.kind.is_regular:
            return RegularBlock(space, source, target, along[source.kind], gain=1.0)
        if source.kind in along:
            return RotatedBlock(space, source, target, along[source.kind], gain)
        found = kernels[source.kind]
        return IrrepBlock(space, source, target, found, gain) if found else None

    return list(filter(None, map(block, sources)))


def _channel_order(side: list[Fields]) -> np.ndarray:
    return np.argsort(np.concatenate([fields.channels.ravel() for fields in side]))


def _first_copies(side: list[Fields], fields: Fields) -> range:
    """The number of each field's first copy of an irrep, counted over the whole side."""
    earlier = side[: [other.kind for other in side].index(fields.kind)]
    start = sum(len(other.channels) * len(other.kind.copies) for other in earlier)
    step = len(fields.kind.copies)
    return range(start, start + step * len(fields.channels), step)


def bias_rows(targets: list[Fields]) -> np.ndarray:
    """What the bias of each trivial irrep adds to these fields' channels: [values, channels]."""
    terms = [
        (channels, copy.columns[:, 0])
        for fields in targets
        for channels in fields.channels
        for copy in fields.kind.copies
        if copy.irrep == TRIVIAL
    ]
    rows = np.zeros((len(terms), sum(fields.channels.size for fields in targets)))
    for value, (channels, column) in enumerate(sorted(terms, key=lambda term: term[0][0])):
        rows[value, channels] = column
    return rows
