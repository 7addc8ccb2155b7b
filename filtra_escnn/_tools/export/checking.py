"""Whether an exported module gives the model's outputs."""

import torch

from ..watching import leaves
from .sample import Nested, Sample


def mismatch(plain: torch.nn.Module, sample: Sample, expected: Nested) -> str | None:
    """How the module's outputs differ from the model's, beyond rounding. None if they do not."""
    try:
        actual = leaves(Sample(sample.arguments).outputs(plain))
    except Exception as error:
        return f"the result fails with {type(error).__name__}: {error}"
    wanted = leaves(expected)
    if actual.keys() != wanted.keys():
        return "its outputs would be nested in another way"
    differing = [path for path in wanted if not _is_close(actual[path], wanted[path])]
    return f"output{differing[0]} would differ from the model's" if differing else None


def _is_close(actual: object, expected: object) -> bool:
    if not isinstance(actual, torch.Tensor) or not isinstance(expected, torch.Tensor):
        return type(actual) is type(expected) and actual == expected
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if not (expected.is_floating_point() or expected.is_complex()):
        return torch.equal(actual, expected)
    # Rounding is relative to the largest value: 7e-5 of it in float32, and 4e-10 in float64.
    step = torch.finfo(expected.dtype).eps
    largest = expected.abs().nan_to_num(0, 0).max() if expected.numel() else 0
    limit = step**0.6 * float(largest) + step
    return torch.allclose(actual, expected, rtol=0, atol=limit, equal_nan=True)
