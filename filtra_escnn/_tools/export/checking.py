"""Whether an exported module gives the model's outputs, and keeps no state."""

import torch
from torch.fx import GraphModule

from ..watching import leaves
from .memory import is_unchanged, storages
from .sample import Nested, Sample


def mismatch(plain: torch.nn.Module, sample: Sample, expected: Nested) -> str | None:
    """How the module's outputs differ from the model's, beyond rounding. None if they do not."""
    own = dict(plain.named_parameters()) | dict(plain.named_buffers())
    before = {name: tensor.clone() for name, tensor in own.items()}
    try:
        outputs = Sample(sample.arguments).outputs(plain)
    except Exception as error:
        return f"the result fails with {type(error).__name__}: {error}"
    if changed := [name for name in own if not is_unchanged(own[name], before[name])]:
        return f"a call would change the result's own tensor {changed[0]}"
    if storages(outputs) & storages(own):
        return "an output would share its memory with the result's own tensors"
    actual, wanted = leaves(outputs), leaves(expected)
    if actual.keys() != wanted.keys():
        return "its outputs would be nested in another way"
    differing = [path for path in wanted if not _is_close(actual[path], wanted[path])]
    return f"output{differing[0]} would differ from the model's" if differing else None


def reloaded(plain: GraphModule) -> GraphModule:
    """As `torch.load` would rebuild it, by tracing its code. It shares the module's tensors."""
    rebuild, arguments = plain.__reduce__()
    return rebuild(*arguments)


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
