"""Allocates the scratch and launches the kernels, for checked tensors on the current device.

All that follows from the shapes is worked out once, or a call would outlast its kernels.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
from torch import Tensor

from ..keys import plan_from_key
from ..problem import Part, Problem
from . import packing, products, tiles
from .frame import MAX_PIXELS, Frame
from .jit import Launch
from .tiles import blocks

# Tensor cores truncate to TF32, which on average takes this share from a number. The images get it
# back beforehand, since rounding each butterfly would cost as much as computing it.
TF32_LOSS = 2**-11 / math.log(4)
LANES = 16  # of a chunk in the weight gradient: the rows of one warp
SHAPE = "batch", "channels", "height", "width"
STRIDES = "image_stride", "channel_stride", "row_stride", "column_stride"


class _Images(NamedTuple):
    shape: torch.Size
    strides: tuple[int, ...]

    @property
    def channels_last(self) -> bool:
        return self.strides[1] == 1

    def as_source(self) -> dict[str, int]:
        numbers = zip(SHAPE + STRIDES, (*self.shape, *self.strides), strict=True)
        return dict(numbers, CHANNELS_LAST=self.channels_last)


class _Shapes(NamedTuple):
    """All that the launches depend on."""

    problem: Problem
    unknown: Part
    x: _Images
    y: _Images
    has_bias: bool
    precision: str


def run(
    problem: Problem,
    unknown: Part,
    parts: Mapping[Part, Tensor],
    bias: Tensor | None,
    precision: str,
) -> None:
    x, y = parts["x"], parts["y"]
    images = _Images(x.shape, x.stride()), _Images(y.shape, y.stride())
    launches = _launches(_Shapes(problem, unknown, *images, bias is not None, precision))
    launches.run(x, y, parts["rows"], bias)


class _Launches(ABC):
    """What the two products share: the packed images, and the constants that describe them."""

    def __init__(self, shapes: _Shapes) -> None:
        self.shapes, problem = shapes, shapes.problem
        self.plan, self.dtype = problem.plan, problem.dtype
        self.order, self.in_orbits, out_orbits = tiles.order_and_orbits(self.plan)
        size, is_adjoint = self.plan.kernel_size, shapes.unknown == "x"
        self.source, self.target = (shapes.y, shapes.x) if is_adjoint else (shapes.x, shapes.y)
        geometry = problem.in_size, problem.out_size, size, problem.stride, problem.padding
        self.frame = Frame.of(problem.batch, *geometry, is_adjoint)
        if not self.frame.fits:
            raise ValueError(
                f"the batch must have fewer than {MAX_PIXELS} pixels with its padding, got "
                "{0} images of {2}×{3}".format(*shapes.x.shape)
            )
        self.in_table, out_table = _tables_on(problem.device, self.plan.key)
        tables = self.in_table, out_table
        self.source_table, self.target_table = tables[::-1] if is_adjoint else tables
        self.orbits = len(self.target_table)
        # So that its butterflies cannot overflow, x is divided by this. Gradients are left alone:
        # they are more likely to underflow, and a loss scaler guards them.
        self.headroom = self.order if self.dtype == torch.float16 and not is_adjoint else 1
        taps = 1 << (size**2 - 1).bit_length()
        self.of_filter = {"ORDER": self.order, "SIZE": size, "TAPS": taps}
        self.of_filter |= {"in_orbits": self.in_orbits, "out_orbits": out_orbits}

    @abstractmethod
    def run(self, x: Tensor, y: Tensor, rows: Tensor, bias: Tensor | None) -> None: ...

    def _tiles(self, terms: int) -> tiles.Tiles:
        numbers = self.dtype.itemsize, self.shapes.precision
        return tiles.choose_tiles(self.order, self.orbits, terms, *numbers)

    def _packing(self, lanes: int) -> tuple[Launch, int]:
        """The launch that packs the images, and their size."""
        frame, order = self.frame, self.order
        planes = blocks(len(self.source_table), lanes) * math.prod(frame.phases)
        pixels, warps = tiles.PACKING[self.source.channels_last]
        launch = Launch(
            packing.pack_images,
            frame.plane // pixels * planes,
            warps,
            **self.source.as_source(),
            plane=frame.plane,
            lines=frame.rows.places,
            pitch=frame.columns.places,
            top=frame.rows.margin,
            left=frame.columns.margin,
            ORDER=order,
            STRIDE=frame.stride,
            PHASES=frame.phases,
            SPACING=(frame.rows.spacing, frame.columns.spacing),
            PIXELS=pixels,
            LANES=lanes,
            SCALE=1 + TF32_LOSS if self.shapes.precision == "tf32" else 1 / self.headroom,
        )
        return launch, planes * order * frame.plane * lanes

    def _product(self, shape: tiles.Tiles) -> dict[str, object]:
        return {
            "orbits": self.orbits,
            "plane": self.frame.plane,
            "pitch": self.frame.columns.places,
            "ORDER": self.order,
            "SIZE": self.plan.kernel_size,
            "STRIDE": self.frame.stride,
            "PHASES": self.frame.phases,
            "ROWS": tiles.ROWS,
            "COLUMNS": shape.columns,
            "DEPTH": shape.depth,
            "EARLY": tiles.EARLY_TILES,
            "PRECISION": self.shapes.precision,
        }


class _ImagesFromRows(_Launches):
    """The output, or the input's gradient."""

    def __init__(self, shapes: _Shapes) -> None:
        super().__init__(shapes)
        shape = self._tiles(terms=len(self.source_table))
        chunks = blocks(len(self.source_table), shape.depth)
        column_tiles, steps = blocks(self.orbits, shape.columns), chunks * self.plan.taps
        self.pack_images, self.packed_size = self._packing(shape.depth)
        self.factors_size = column_tiles * steps * self.order * math.prod(shape)
        share = min(shape.columns, tiles.PACKED_TAPS // self.of_filter["TAPS"])
        self.pack_weights = Launch(
            packing.pack_weights,
            column_tiles * shape.columns // share * chunks,
            **self.of_filter,
            chunks=chunks,
            COLUMNS=shape.columns,
            DEPTH=shape.depth,
            SHARE=share,
            PRECISION=shapes.precision,
            ADJOINT=shapes.unknown == "x",
        )
        batch, _, height, width = self.target.shape
        self.convolve = Launch(
            products.convolve,
            blocks(batch * height * width, tiles.ROWS) * column_tiles,
            tiles.WARPS,
            tiles.STAGES,
            **self._product(shape),
            steps=steps,
            pixels=batch * height * width,
            height=height,
            width=width,
            lines=self.frame.rows.places,
            SCALE=float(self.headroom),
            CHANNELS_LAST=self.target.channels_last,
        )

    def run(self, x: Tensor, y: Tensor, rows: Tensor, bias: Tensor | None) -> None:
        source, result = (x, y) if self.shapes.unknown == "y" else (y, x)
        packed, factors = x.new_empty(self.packed_size), x.new_empty(self.factors_size)
        self.pack_images(packed, source, self.source_table)
        self.pack_weights(factors, rows.contiguous(), self.in_table)
        bias = None if bias is None else bias.contiguous()
        self.convolve(result, packed, factors, bias, self.target_table)


class _RowsFromImages(_Launches):
    def __init__(self, shapes: _Shapes) -> None:
        super().__init__(shapes)
        frame, order, shape = self.frame, self.order, self._tiles(terms=self.frame.pixels)
        column_tiles, steps = blocks(self.orbits, shape.columns), blocks(frame.pixels, shape.depth)
        self.pack_images, self.packed_size = self._packing(LANES)
        self.factors_size = column_tiles * steps * order * math.prod(shape)
        self.pack_gradient = Launch(
            packing.pack_gradient,
            column_tiles * steps,
            **self.target.as_source(),
            steps=steps,
            lines=frame.rows.places,
            pitch=frame.columns.places,
            ORDER=order,
            COLUMNS=shape.columns,
            DEPTH=shape.depth,
            PRECISION=shapes.precision,
        )
        chunks = blocks(self.in_orbits, LANES)
        slots = chunks * self.plan.taps
        row_tiles = blocks(slots * LANES, tiles.ROWS)
        programs = row_tiles * column_tiles
        steps_per_part = tiles.steps_per_part(
            tiles.multiprocessors(shapes.problem.device), programs, steps
        )
        parts = blocks(steps, steps_per_part)
        self.sums_size = parts * self.orbits * order * row_tiles * tiles.ROWS
        self.correlate = Launch(
            products.correlate,
            programs * parts,
            tiles.WARPS,
            tiles.STAGES,
            **self._product(shape),
            slots=slots,
            steps=steps,
            steps_per_part=steps_per_part,
            LANES=LANES,
        )
        self.unpack_weights = Launch(
            packing.unpack_weights,
            self.orbits * chunks,
            tiles.ADDING_WARPS,
            **self.of_filter,
            parts=parts,
            PARTS=min(tiles.ADDED_TAPS // self.of_filter["TAPS"], tiles.ADDING_WARPS),
            ROWS=tiles.ROWS,
            LANES=LANES,
            SCALE=float(self.headroom),
        )

    def run(self, x: Tensor, y: Tensor, rows: Tensor, bias: Tensor | None) -> None:
        packed, factors = x.new_empty(self.packed_size), x.new_empty(self.factors_size)
        sums = x.new_empty(self.sums_size, dtype=torch.float32)
        self.pack_images(packed, x, self.source_table)
        self.pack_gradient(factors, y, self.target_table)
        self.correlate(sums, packed, factors)
        self.unpack_weights(rows, sums, self.in_table)


@functools.lru_cache(maxsize=4096)
def _launches(shapes: _Shapes) -> _Launches:
    return (_RowsFromImages if shapes.unknown == "rows" else _ImagesFromRows)(shapes)


@functools.cache  # Never evicted: a captured CUDA graph holds their addresses.
def _tables_on(device: torch.device, key: str) -> list[Tensor]:
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "the Fourier convolution copies its channel tables to the GPU on its first call, "
            "which a CUDA graph cannot capture; run one step before capturing"
        )
    plan = plan_from_key(key)
    sides = plan.sources + plan.targets
    tables = (torch.from_numpy(fields.channels.astype("int32", order="C")) for fields in sides)
    # torch.compile's CUDA graphs claim all that this thread allocates, even while warming up.
    with ThreadPoolExecutor(1) as other_thread:
        return list(other_thread.map(lambda table: table.to(device), tables))
