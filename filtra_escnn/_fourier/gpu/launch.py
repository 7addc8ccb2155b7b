"""Allocates the scratch and launches the kernels, for checked tensors on the current device."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, cast

import torch
from torch import Tensor

from ..plan import FourierPlan, Pair, plan_from_key
from ..problem import Problem
from . import packing, products, tiles
from .tiles import blocks

# Leaves room for a tile that runs past the end.
MAX_PIXELS = 2**31 - 2**10


class _Side(NamedTuple):
    """Images, with their channel table on the same device."""

    images: Tensor
    table: Tensor

    @property
    def orbits(self) -> int:
        return self.table.shape[0]

    @property
    def pixels(self) -> int:
        batch, _, height, width = self.images.shape
        return batch * height * width

    @property
    def channels_last(self) -> bool:
        return self.images.stride(1) == 1

    def as_source(self) -> tuple[Tensor | int, ...]:
        return self.images, self.table, self.orbits, *self.images.shape[2:], *self.images.stride()


def precision_of(dtype: torch.dtype) -> str:
    """How `tl.dot` multiplies. Three TF32 products are about as exact as one in float32."""
    if dtype != torch.float32:
        return "ieee"
    # Where torch has `cudnn.conv`, `allow_tf32` sets it too, and cannot be read after its use.
    conv = getattr(torch.backends.cudnn, "conv", None)
    allowed = conv.fp32_precision == "tf32" if conv else torch.backends.cudnn.allow_tf32
    return "tf32" if allowed else "tf32x3"


def forward(problem: Problem) -> None:
    _, _, x, y, rows, bias, (_, stride, padding) = problem
    plan = cast(FourierPlan, problem.geometry.plan)
    source, target = _sides(plan, x, y)
    shape = _tiles(plan, target)
    headroom = _headroom(plan, x)
    packed = _pack_images(plan, source, target, shape, stride, padding, (1, 1), headroom)
    factors = _pack_weights(plan, rows, source.table, shape, adjoint=False)
    _convolve(plan, target, packed, factors, bias, shape, stride, headroom)


def input_gradient(problem: Problem) -> None:
    _, _, x, y, rows, _, (_, stride, padding) = problem
    plan = cast(FourierPlan, problem.geometry.plan)
    target, source = _sides(plan, x, y)
    shape = _tiles(plan, target)
    margins = tuple(plan.kernel_size - 1 - margin for margin in padding)
    packed = _pack_images(plan, source, target, shape, (1, 1), margins, stride, 1)
    factors = _pack_weights(plan, rows, target.table, shape, adjoint=True)
    _convolve(plan, target, packed, factors, None, shape, (1, 1), 1)


def weight_gradient(problem: Problem) -> None:
    _, _, x, y, rows, _, (_, stride, padding) = problem
    plan = cast(FourierPlan, problem.geometry.plan)
    source, target = _sides(plan, x, y)
    shape = _tiles(plan, target)
    headroom = _headroom(plan, x)
    packed = _pack_images(plan, source, target, shape, stride, padding, (1, 1), headroom)
    factors = _pack_gradient(plan, target, shape)

    chunks, (column_tiles, steps) = packed.shape[0], factors.shape[:2]
    weight_steps = chunks * plan.kernel_size**2
    programs = blocks(weight_steps * shape.depth, shape.rows) * column_tiles
    steps_per_part = tiles.steps_per_part(tiles.card_of(x.device), programs, steps)
    parts = blocks(steps, steps_per_part)
    sums = x.new_empty(
        (parts, target.orbits, plan.order, weight_steps, shape.depth), dtype=torch.float32
    )
    products.correlate[programs, parts](
        *(sums, packed, factors, target.orbits, weight_steps, steps_per_part),
        *_geometry(target, packed, stride),
        **_product_options(plan, shape, x.dtype, headroom),
    )
    packing.unpack_weights[(target.orbits * chunks,)](
        *(rows, sums.sum(0, dtype=torch.float32) if parts > 1 else sums),
        *(source.table, source.orbits),
        **_filter_options(plan, shape),
    )


def _sides(plan: FourierPlan, x: Tensor, y: Tensor) -> tuple[_Side, _Side]:
    in_table, out_table = _tables_on(x.device, plan.key)
    return _Side(x, in_table), _Side(y, out_table)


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


def _tiles(plan: FourierPlan, target: _Side) -> tiles.Tiles:
    device, dtype = target.images.device, target.images.dtype
    card = tiles.card_of(device)
    return tiles.choose_tiles(card, plan.order, target.orbits, dtype.itemsize, precision_of(dtype))


def _headroom(plan: FourierPlan, x: Tensor) -> int:
    """What x is divided by, so that its butterflies cannot overflow.

    Gradients are left alone: they are more likely to underflow, and a loss scaler guards them.
    """
    return plan.order if x.dtype == torch.float16 else 1


def _pack_images(
    plan: FourierPlan,
    source: _Side,
    target: _Side,
    shape: tiles.Tiles,
    stride: Pair,
    margins: Pair,
    spacing: Pair,
    headroom: int,
) -> Tensor:
    """The part of the padded source that the target's windows cover."""
    batch, _, *size = target.images.shape
    height, width = ((n - 1) * s + plan.kernel_size for n, s in zip(size, stride, strict=True))
    pixels, chunks = batch * height * width, blocks(source.orbits, shape.depth)
    if pixels > MAX_PIXELS:
        raise ValueError(
            f"the batch must have at most {MAX_PIXELS} pixels with its padding, "
            f"got {batch} images of {height}×{width}"
        )
    packed = source.images.new_empty((chunks, plan.order, batch, height, width, shape.depth))
    packing.pack_images[(blocks(pixels, tiles.PACKED_PIXELS) * chunks,)](
        *(packed, *source.as_source(), pixels, height, width, *margins, *spacing),
        ORDER=plan.order,
        PIXELS=tiles.PACKED_PIXELS,
        DEPTH=shape.depth,
        SCALE=1 / headroom,
        CHANNELS_LAST=source.channels_last,
    )
    return packed


def _new_factors(
    like: Tensor, plan: FourierPlan, orbits: int, steps: int, shape: tiles.Tiles
) -> Tensor:
    column_tiles = blocks(orbits, shape.columns)
    return like.new_empty((column_tiles, steps, plan.order, shape.columns, shape.depth))


def _pack_gradient(plan: FourierPlan, grad: _Side, shape: tiles.Tiles) -> Tensor:
    steps = blocks(grad.pixels, shape.depth)
    factors = _new_factors(grad.images, plan, grad.orbits, steps, shape)
    packing.pack_gradient[(factors.shape[0] * steps,)](
        *(factors, *grad.as_source(), grad.pixels),
        ORDER=plan.order,
        COLUMNS=shape.columns,
        DEPTH=shape.depth,
        PRECISION=precision_of(factors.dtype),
        CHANNELS_LAST=grad.channels_last,
    )
    return factors


def _pack_weights(
    plan: FourierPlan, rows: Tensor, in_table: Tensor, shape: tiles.Tiles, adjoint: bool
) -> Tensor:
    orbits = plan.in_orbits, plan.out_orbits
    summed, columns = orbits[::-1] if adjoint else orbits
    chunks = blocks(summed, shape.depth)
    factors = _new_factors(rows, plan, columns, chunks * plan.kernel_size**2, shape)
    options = _filter_options(plan, shape)
    share = min(shape.columns, tiles.PACKED_TAPS // options["TAPS"])
    packing.pack_weights[(factors.shape[0] * shape.columns // share * chunks,)](
        *(factors, rows.contiguous(), in_table, *orbits, chunks),
        **options,
        COLUMNS=shape.columns,
        SHARE=share,
        PRECISION=precision_of(rows.dtype),
        ADJOINT=adjoint,
    )
    return factors


def _convolve(
    plan: FourierPlan,
    target: _Side,
    packed: Tensor,
    factors: Tensor,
    bias: Tensor | None,
    shape: tiles.Tiles,
    stride: Pair,
    headroom: int,
) -> None:
    column_tiles, steps = factors.shape[:2]
    products.convolve[(blocks(target.pixels, shape.rows) * column_tiles,)](
        *(target.images, packed, factors, None if bias is None else bias.contiguous()),
        *(target.table, target.orbits, steps),
        *_geometry(target, packed, stride),
        **_product_options(plan, shape, packed.dtype, headroom),
        CHANNELS_LAST=target.channels_last,
    )


def _geometry(target: _Side, packed: Tensor, stride: Pair) -> Sequence[int]:
    batch, height, width = packed.shape[2:5]
    return target.pixels, *target.images.shape[2:], batch * height * width, height, width, *stride


def _filter_options(plan: FourierPlan, shape: tiles.Tiles) -> dict[str, int]:
    taps = 1 << (plan.kernel_size**2 - 1).bit_length()
    return {"ORDER": plan.order, "SIZE": plan.kernel_size, "TAPS": taps, "DEPTH": shape.depth}


def _product_options(
    plan: FourierPlan, shape: tiles.Tiles, dtype: torch.dtype, headroom: int
) -> dict[str, int | float | str]:
    return {
        "ORDER": plan.order,
        "SIZE": plan.kernel_size,
        "ROWS": shape.rows,
        "COLUMNS": shape.columns,
        "DEPTH": shape.depth,
        "PRECISION": precision_of(dtype),
        "SCALE": float(headroom),
        "num_warps": shape.warps,
        "num_stages": shape.stages,
    }
