"""One pass over a tensor that treats each pixel alone: y = activation(scale · x + shift + addend).

It can also pick channels, take the largest of each few, and write into a wider tensor.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from .._jit import runtime
from .._jit.flat import vectors
from .._jit.language import (
    FLOAT,
    INT32,
    Floats,
    Int,
    Ints,
    Record,
    Vector,
    kernel,
    larger,
    loop,
    maximum,
    multiply_add,
    where,
)
from .._jit.program import ABSENT, Span, Step


class Form(NamedTuple):
    scales: bool
    shifts: bool
    adds: bool
    activation: str | None  # "relu" or "elu".


class _Job(Record):
    planes: Int  # Of the output, in the whole batch.
    tasks: Int
    pixels: Int
    sources: Ints  # The first of the input's channels behind each of the output's,
    pooled: Int  # and how many there are.
    input_step: Int  # From one image to the next.
    image_step: Int  # The same in the output.


@kernel
def _channelwise(
    job: _Job,
    task: Int,
    scratch: Floats,
    x: Floats,
    y: Floats,
    scale: Floats,
    shift: Floats,
    addend: Floats,
    *,
    form: Form,
) -> None:
    pixels, pooled = job.pixels, job.pooled
    for plane in loop(job.planes * task // job.tasks, job.planes * (task + 1) // job.tasks):
        image, channel = plane // job.sources.length, plane % job.sources.length
        source = x + image * job.input_step + job.sources[channel] * pixels
        place = image * job.image_step + channel * pixels
        for start, mask in vectors(pixels):
            largest = [(source + start).load(mask=mask)]
            for other in loop(1, pooled, carrying=largest):
                value = (source + other * pixels + start).load(mask=mask)
                largest[0] = larger(largest[0], value)
            value = largest[0] * scale[channel] if form.scales else largest[0]
            value = value + shift[channel] if form.shifts else value
            value = value + (addend + place + start).load(mask=mask) if form.adds else value
            (y + place + start).store(activated(value, form.activation), mask)


def activated(x: Vector, activation: str | None) -> Vector:
    return x if activation is None else where(x < 0, _expm1(x) if activation == "elu" else 0, x)


def _expm1(x: Vector) -> Vector:
    """For x below 0. With x = n·log(2) + r, it is 2ⁿ·expm1(r) + 2ⁿ - 1, and r is small."""
    x = maximum(x, -80)
    n = (x * (1 / math.log(2)) - 0.5).to(INT32)
    r = multiply_add(n.to(FLOAT), -math.log(2), x)
    series = r * (1 / 5040)
    for order in range(6, 0, -1):
        series = (series + 1 / math.factorial(order)) * r
    power = ((n + 127) * 2**23).as_floats()
    return multiply_add(power, series, power - 1)


def channelwise_step(
    shape: torch.Size,
    x: Span,
    y: Span,
    *,
    scale: Span | None = None,
    shift: Span | None = None,
    addend: Span | None = None,
    activation: str | None = None,
    sources: Sequence[int] | None = None,
    pooled: int = 1,
    image_step: int | None = None,
) -> Step:
    """`shape` is that of what it writes."""
    form = Form(scale is not None, shift is not None, addend is not None, activation)
    planes, threads = shape[0] * shape[1], runtime.threads_for(shape.numel() * (1 + pooled))
    job = _Job.of(
        planes=planes,
        tasks=threads,
        pixels=shape[2:].numel(),
        sources=sources or range(0, shape[1] * pooled, pooled),
        pooled=pooled,
        input_step=x.length // shape[0],
        image_step=image_step or shape[1:].numel(),
    )
    operands = [x, y, scale or ABSENT, shift or ABSENT, addend or ABSENT]
    return Step(_channelwise.compile(runtime.TARGET, form=form), job, threads, threads, operands)
