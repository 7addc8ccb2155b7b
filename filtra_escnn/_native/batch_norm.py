"""Batch normalisation in training, by the compiled library. torch's sums are not vectorised."""

from torch import Tensor

from . import native, suitable

SHORTEST_FIELD = 32  # Of one image. Below it, no vector is filled.
# A weight, a bias, a running mean and a running variance, each with a number for each field.
Vectors = tuple[Tensor | None, Tensor | None, Tensor | None, Tensor | None]


def covers(fields: Tensor, vectors: Vectors) -> bool:
    """For contiguous [batch, fields, ...]."""
    if not suitable.is_readable(fields):
        return False
    batch, count = fields.shape[:2]
    if fields.numel() < max(suitable.FEWEST_VALUES, SHORTEST_FIELD * batch * count):
        return False
    given = [vector for vector in vectors if vector is not None]
    return all(
        suitable.holds_floats(v) and v.shape == (count,) and v.is_contiguous() for v in given
    )


def normalise(
    fields: Tensor, vectors: Vectors, momentum: float, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and each field's mean and inverse deviation. It moves the running statistics."""
    batch, count = fields.shape[:2]
    results = fields.new_empty(fields.shape), fields.new_empty(count), fields.new_empty(count)
    pointers = [None if t is None else t.data_ptr() for t in (fields, *results, *vectors)]
    sizes = batch, count, fields.numel() // (batch * count), native.threads_for(fields.numel())
    native.run("batch_norm", native.Normalising(*pointers, *sizes, momentum, eps))
    return results
