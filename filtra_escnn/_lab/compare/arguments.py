"""The arguments on which `compare` calls a model, and the memory that they need."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import torch
from torch import Tensor

from ..._checks import whole_number
from ..._hosts.geometric import is_field_type
from ..._hosts.protocols import FieldType
from ..._tools.calling import Caller, Examples, declared_types, unwrapped
from ..._tools.watching import Nested
from ..building import input_type, named_layers
from ..hardware import memory_of

IMAGES, VOLUMES = 8, 2  # The batch on which equivariance is measured.
OTHER_MEMORY = 1.5  # A training step's peak, over the inputs and outputs of its convolutions.


def examples_on(device: torch.device, given: Nested) -> Examples:
    """`given` is one argument, or a tuple of them."""
    arguments = given if type(given) is tuple else (given,)
    return Examples(*unwrapped(arguments, lambda x: x.to(device)))


def random_tensors(shapes: Sequence[Sequence[int]], device: torch.device) -> tuple[Tensor, ...]:
    checked = [[whole_number("input_shape", side, 1) for side in shape] for shape in shapes]
    require_memory(checked, [4 * math.prod(shape) for shape in checked], device)
    random = torch.Generator().manual_seed(0)
    return tuple(torch.randn(shape, generator=random) for shape in checked)


def described(shapes: list[list[int]]) -> str:
    several = "inputs of the shapes " if len(shapes) > 1 else "an input of shape "
    return several + ", ".join(str(tuple(shape)) for shape in shapes)


def samples_for(shapes: Iterable[Sequence[int]]) -> int:
    return VOLUMES if any(len(shape) == 5 for shape in shapes) else IMAGES


def require_memory(shapes: list[list[int]], sizes: Sequence[float], device: torch.device) -> None:
    samples = samples_for(shapes)
    memory, batch = memory_of(device), min(math.prod(max(shapes, key=math.prod)[:1]), samples)
    if sum(sizes) > memory / OTHER_MEMORY or samples * max(sizes) > memory * batch:
        raise MemoryError(
            f"a step on {described(shapes)} needs more than the {memory / 1e9:.0f} GB of "
            f"memory of the device {device}; use a smaller batch or image"
        )


def caller_of(model: torch.nn.Module, x: Examples) -> Caller:
    """The model, as a function of plain tensors that stand in for those of the arguments."""
    pairs = zip(x.tensors, x.wrapping, strict=True)
    guesses = [None if given else _likely_type(model, tensor) for tensor, given in pairs]
    return Caller(partial(x.passed_to, model), *guesses)


def call_of(model: torch.nn.Module, x: Examples) -> Callable[[], Nested]:
    dtype = next((layer.weights.dtype for layer in named_layers(model).values()), None)
    tensors = [t.to(dtype=dtype) if t.is_floating_point() else t for t in x.tensors]
    return partial(caller_of(model, x), *tensors)


def _likely_type(model: torch.nn.Module, x: Tensor) -> FieldType | None:
    """What to try if the model wants a GeometricTensor here."""
    own = getattr(model, "in_type", None)
    known = [*own] if isinstance(own, Sequence) else [input_type(model)]
    for field_type in *filter(is_field_type, known), *declared_types(model.modules(), "in_type"):
        if x.dim() == field_type.gspace.dimensionality + 2 and x.shape[1] == field_type.size:
            return field_type
    return None
