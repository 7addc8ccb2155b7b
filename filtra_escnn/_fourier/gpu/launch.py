"""Allocates the scratch and launches the kernels, for checked tensors on the current device.

All that follows from the shapes is worked out once, or a call would outlast its kernels.
"""

import functools
import math
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, cast

import torch
from torch import Tensor

from ..plan import FourierPlan, Pair, plan_from_key
from ..problem import Problem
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

    kernel: str
    key: str
    stride: Pair
    padding: Pair
    x: _Images
    y: _Images
    has_bias: bool
    device: torch.device
    dtype: torch.dtype
    precision: str


def run(problem: Problem, precision: str) -> None:
    kernel, _, x, y, _, bias, (plan, stride, padding) = problem
    of_x, of_y = _Images(x.shape, x.stride()), _Images(y.shape, y.stride())
    has_bias = bias is not None
    shapes = _Shapes(
        kernel, plan.key, stride, padding, of_x, of_y, has_bias, x.device, x.dtype, precision
    )
    _launches(shapes).run(problem)


class _Launches(ABC):
    """What the two products share: the packed images, and the constants that describe them."""

    def __init__(self, shapes: _Shapes) -> None:
        self.shapes, self.plan = shapes, cast(FourierPlan, plan_from_key(shapes.key))
        size, is_adjoint = self.plan.kernel_size, shapes.kernel == "input_gradient"
        self.source, self.target = (shapes.y, shapes.x) if is_adjoint else (shapes.x, shapes.y)
        geometry = shapes.x.shape[2:], shapes.y.shape[2:], size, shapes.stride, shapes.padding
        self.frame = Frame.of(shapes.x.shape[0], *geometry, is_adjoint)
        if not self.frame.fits:
            raise ValueError(
                f"the batch must have fewer than {MAX_PIXELS} pixels with its padding, got "
                "{0} images of {2}×{3}".format(*shapes.x.shape)
            )
        self.in_table, out_table = _tables_on(shapes.device, shapes.key)
        tables = self.in_table, out_table
        self.source_table, self.target_table = tables[::-1] if is_adjoint else tables
        self.orbits = len(self.target_table)
        # So that its butterflies cannot overflow, x is divided by this. Gradients are left alone:
        # they are more likely to underflow, and a loss scaler guards them.
        self.headroom = self.plan.order if shapes.dtype == torch.float16 and not is_adjoint else 1
        taps = 1 << (size**2 - 1).bit_length()
        self.of_filter = {"ORDER": self.plan.order, "SIZE": size, "TAPS": taps}
        self.of_filter |= {"in_orbits": self.plan.in_orbits, "out_orbits": self.plan.out_orbits}

    @abstractmethod
    def run(self, problem: Problem) -> None: ...

    def _tiles(self, terms: int) -> tiles.Tiles:
        numbers = self.shapes.dtype.itemsize, self.shapes.precision
        return tiles.choose_tiles(self.plan.order, self.orbits, terms, *numbers)

    def _packing(self, lanes: int) -> tuple[Launch, int]:
        """The launch that packs the images, and their size."""
        frame, order = self.frame, self.plan.order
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
            "ORDER": self.plan.order,
            "SIZE": self.plan.kernel_size,
            "STRIDE": self.frame.stride,
            "PHASES": self.frame.phases,
            "ROWS": tiles.ROWS,
            "COLUMNS": shape.columns,
            "DEPTH": shape.depth,
            "EARLY": tiles.EARLY_TILES,
            "PRECISION": self.shapes.precision,
        }


class _Convolution(_Launches):
    """The output, or the input's gradient."""

    def __init__(self, shapes: _Shapes) -> None:
        super().__init__(shapes)
        shape = self._tiles(terms=len(self.source_table))
        chunks = blocks(len(self.source_table), shape.depth)
        column_tiles, steps = blocks(self.orbits, shape.columns), chunks * self.plan.kernel_size**2
        self.pack_images, self.packed_size = self._packing(shape.depth)
        self.factors_size = column_tiles * steps * self.plan.order * math.prod(shape)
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
            ADJOINT=shapes.kernel == "input_gradient",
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

    def run(self, problem: Problem) -> None:
        kernel, result, x, y, rows, bias, _ = problem
        packed, factors = x.new_empty(self.packed_size), x.new_empty(self.factors_size)
        self.pack_images(packed, x if kernel == "forward" else y, self.source_table)
        self.pack_weights(factors, rows.contiguous(), self.in_table)
        bias = None if bias is None else bias.contiguous()
        self.convolve(result, packed, factors, bias, self.target_table)


class _WeightGradient(_Launches):
    def __init__(self, shapes: _Shapes) -> None:
        super().__init__(shapes)
        frame, order, shape = self.frame, self.plan.order, self._tiles(terms=self.frame.pixels)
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
        chunks = blocks(self.plan.in_orbits, LANES)
        slots = chunks * self.plan.kernel_size**2
        row_tiles = blocks(slots * LANES, tiles.ROWS)
        programs = row_tiles * column_tiles
        steps_per_part = tiles.steps_per_part(tiles.multiprocessors(shapes.device), programs, steps)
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

    def run(self, problem: Problem) -> None:
        _, rows, x, y, *_ = problem
        packed, factors = x.new_empty(self.packed_size), x.new_empty(self.factors_size)
        sums = x.new_empty(self.sums_size, dtype=torch.float32)
        self.pack_images(packed, x, self.source_table)
        self.pack_gradient(factors, y, self.target_table)
        self.correlate(sums, packed, factors)
        self.unpack_weights(rows, sums, self.in_table)


@functools.lru_cache(maxsize=4096)
def _launches(shapes: _Shapes) -> _Launches:
    return (_WeightGradient if shapes.kernel == "weight_gradient" else _Convolution)(shapes)


@functools.cache  # Never evicted: a captured CUDA graph holds their addresses.
def _tables_on(device: torch.device, key: str) -> list[Tensor]:
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "the Fourier convolution copies its channel tables to the GPU on its first call, "
            "which a CUDA graph cannot capture; run one step before capturing"
        )
    plan = cast(FourierPlan, plan_from_key(key))
    tables = (torch.from_numpy(t.T.copy()) for t in (plan.in_channels, plan.out_channels))
    # torch.compile's CUDA graphs claim all that this thread allocates, even while warming up.
    with ThreadPoolExecutor(1) as other_thread:
        return list(other_thread.map(lambda table: table.to(device), tables))
