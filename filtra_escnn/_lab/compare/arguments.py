"""The arguments on which `compare` calls a model: any number of tensors, however nested."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..._checks import whole_number
from ..._hosts.geometric import geometric, is_field_type, is_geometric, tensor_of
from ..._hosts.protocols import FieldType
from ..._tools.calling import Caller, declared_types
from ..._torch import pytree
from ..building import input_type, named_layers
from ..memory import memory_of

SAMPLES = 8  # The batch on which equivariance is measured.
OTHER_MEMORY = 1.5  # A training step's peak, over the inputs and outputs of its convolutions.


class Arguments:
    def __init__(self, given: object, device: torch.device) -> None:
        arguments = given if type(given) is tuple else (given,)
        self._leaves, self._nesting = pytree.tree_flatten(arguments, is_leaf=is_geometric)
        found = {n: x for n, leaf in enumerate(self._leaves) if (x := tensor_of(leaf)) is not None}
        if not found:
            raise TypeError(
                f"examples is a {type(given).__name__} with no tensor; use a tensor, or a tuple "
                "of the model's arguments"
            )
        self._places, self.device = list(found), device
        self.tensors = [x.detach().to(device) for x in found.values()]
        leaves = (self._leaves[place] for place in found)
        self.types = [leaf.type if is_geometric(leaf) else None for leaf in leaves]
        self.shapes = [list(x.shape) for x in self.tensors]

    def __deepcopy__(self, memo: object) -> "Arguments":
        return self  # Every copy of a model is called on the same ones.

    def arguments(self, values: Sequence[object]) -> tuple[object, ...]:
        """With these in the places of the tensors."""
        replaced = dict(enumerate(self._leaves)) | dict(zip(self._places, values, strict=True))
        return pytree.tree_unflatten(list(replaced.values()), self._nesting)


def random_tensors(shapes: Sequence[Sequence[int]], device: torch.device) -> tuple[Tensor, ...]:
    checked = [[whole_number("input_shape", side, 1) for side in shape] for shape in shapes]
    require_memory(checked, [4 * math.prod(shape) for shape in checked], device)
    random = torch.Generator().manual_seed(0)
    return tuple(torch.randn(shape, generator=random) for shape in checked)


def described(shapes: list[list[int]]) -> str:
    several = "inputs of the shapes " if len(shapes) > 1 else "an input of shape "
    return several + ", ".join(str(tuple(shape)) for shape in shapes)


def require_memory(shapes: list[list[int]], sizes: Sequence[float], device: torch.device) -> None:
    memory, batch = memory_of(device), min(math.prod(max(shapes, key=math.prod)[:1]), SAMPLES)
    if sum(sizes) > memory / OTHER_MEMORY or SAMPLES * max(sizes) > memory * batch:
        raise MemoryError(
            f"a step on {described(shapes)} needs more than the {memory / 1e9:.0f} GB of "
            f"memory of the device {device}; use a smaller batch or image"
        )


class Calling(torch.nn.Module):
    """The model, as a function of plain tensors that stand in for those of the examples."""

    def __init__(self, model: torch.nn.Module, examples: Arguments) -> None:
        super().__init__()
        self.model, self.examples = model, examples
        pairs = zip(examples.tensors, examples.types, strict=True)
        guesses = [None if given else _likely_type(model, x) for x, given in pairs]
        self._caller = Caller(self._call, *guesses)

    def _call(self, *values: Tensor) -> object:
        pairs = zip(values, self.examples.types, strict=True)
        typed = [geometric(x, given) if given else x for x, given in pairs]
        return self.model(*self.examples.arguments(typed))

    def forward(self, *tensors: Tensor) -> object:
        return self._caller(*tensors)

    def on_examples(self) -> Callable[[], object]:
        dtype = next((layer.weights.dtype for layer in named_layers(self.model).values()), None)
        tensors = [x.to(dtype=dtype) if x.is_floating_point() else x for x in self.examples.tensors]
        return lambda: self.forward(*tensors)


def _likely_type(model: torch.nn.Module, x: Tensor) -> FieldType | None:
    """What to try if the model wants a GeometricTensor here."""
    own = getattr(model, "in_type", None)
    known = [*own] if isinstance(own, Sequence) else [input_type(model)]
    for field_type in *filter(is_field_type, known), *declared_types(model.modules(), "in_type"):
        if x.dim() == field_type.gspace.dimensionality + 2 and x.shape[1] == field_type.size:
            return field_type
    return None
