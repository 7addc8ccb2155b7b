"""Batch normalisation in training, by a compiled kernel. torch's sums are not vectorised.

The sums are doubles, as torch's are, so their order all but never shows in a float. Every other
step is rounded as torch rounds it.
"""

import sys
from collections.abc import Callable

import torch
from torch import Tensor

from .._jit import language as jit
from .._jit import runtime
from .._jit.language import DOUBLE, FLOAT, Double, Floats, Int, Record, Value, lanes, loop
from .._jit.program import Program, Span, Step
from . import suitable

SHORTEST_FIELD = 32  # Of one image. The kernel reads two vectors at a time.
# A weight, a bias, a running mean and a running variance, each with a number for each field.
Vectors = tuple[Tensor | None, Tensor | None, Tensor | None, Tensor | None]


def covers(fields: Tensor, vectors: Vectors) -> bool:
    """For contiguous [batch, fields, ...]."""
    return suitable.can_take(fields, lambda x: _is_large(x) and _fit(vectors, x.shape[1]))


def _is_large(fields: Tensor) -> bool:
    return fields.numel() >= max(suitable.FEWEST_VALUES, SHORTEST_FIELD * fields.shape[:2].numel())


def _fit(vectors: Vectors, count: int) -> bool:
    given = [vector for vector in vectors if vector is not None]
    return all(
        suitable.holds_floats(v) and v.shape == (count,) and v.is_contiguous() for v in given
    )


def normalise(
    fields: Tensor, vectors: Vectors, momentum: float, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and each field's mean and inverse deviation. It moves the running statistics."""
    count, given = fields.shape[1], tuple([vector is not None for vector in vectors])
    results = fields.new_empty(fields.shape), fields.new_empty(count), fields.new_empty(count)
    program = _program(fields.shape, given, float(momentum), float(eps))
    runtime.run("batch_norm", program, fields, *results, *vectors)
    return results


@suitable.prepared
def _program(shape: torch.Size, given: tuple[bool, ...], momentum: float, eps: float) -> Program:
    (batch, count), values = shape[:2], shape.numel()
    job = _Job.of(batch=batch, fields=count, length=shape[2:].numel(), momentum=momentum, eps=eps)
    spans = [Span(tensor, values if tensor < 2 else count) for tensor in range(8)]
    code = _normalise_field.compile(runtime.TARGET, given=given)
    return Program(runtime.TARGET, [Step(code, job, count, runtime.threads_for(values), spans)], 8)


def _multiply_add(a: Value, b: Value, c: Value | int) -> Value:
    """The compiler of torch's Windows builds does not fuse the two."""
    return a * b + c if sys.platform == "win32" else jit.multiply_add(a, b, c)


class _Job(Record):
    batch: Int
    fields: Int
    length: Int
    momentum: Double
    eps: Double


@jit.kernel
def _normalise_field(
    job: _Job,
    field: Int,
    scratch: Floats,
    x: Floats,
    y: Floats,
    means: Floats,
    inverses: Floats,
    weight: Floats,
    bias: Floats,
    running_mean: Floats,
    running_variance: Floats,
    *,
    given: tuple[bool, ...],
) -> None:
    has_weight, has_bias, is_tracked, _ = given
    length, count = job.length, job.batch * job.length
    images = field * length, count * job.fields, job.fields * length

    def field_sum(term: Callable[[Value], Value]) -> Value:
        width = 2 * lanes()
        sums, whole = [jit.zeros(width, DOUBLE)], length // width * width
        is_summed = jit.first_lanes(width - length % width, width)
        for image in loop(*images, carrying=sums):
            for at in loop(image, image + whole, width, carrying=sums):
                sums[0] += term((x + at).load(width)).to(DOUBLE)
            last = term((x + image + length + -width).load(width))
            sums[0] += jit.where(is_summed, 0, last).to(DOUBLE)
        return jit.totals(sums)[0][0]

    mean = (field_sum(lambda v: v) / count.to(DOUBLE)).to(FLOAT)
    squares = field_sum(lambda v: (v - mean) * (v - mean)).to(FLOAT)
    inverse = (1 / jit.square_root((squares / count.to(FLOAT)).to(DOUBLE) + job.eps)).to(FLOAT)
    means[field], inverses[field] = mean, inverse
    if is_tracked:
        momentum, unbiased = job.momentum.to(FLOAT), squares / (count - 1).to(FLOAT)
        running_mean[field] = momentum * mean + (1 - momentum) * running_mean[field]
        kept = ((1 - momentum) * running_variance[field]).to(DOUBLE)
        running_variance[field] = (momentum.to(DOUBLE) * unbiased.to(DOUBLE) + kept).to(FLOAT)
    scale = inverse * weight[field] if has_weight else inverse
    shift = _multiply_add(0 - mean, scale, bias[field] if has_bias else 0)
    for image in loop(*images):
        last = image + length - lanes()  # It overlaps the vector before it, and needs no mask.
        for at in loop(image, last, lanes()):
            (y + at).store(_multiply_add((x + at).load(), scale, shift))
        (y + last).store(_multiply_add((x + last).load(), scale, shift))
