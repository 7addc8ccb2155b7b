"""What the forward passes in this folder read from the hosts' modules."""

from collections.abc import Callable
from typing import Protocol

from torch import Tensor, nn

from ..protocols import FieldType

Sides = tuple[int, ...]
# Of a set of fields: their size, that and a subfield's, or a name.
Key = int | tuple[int, int] | str


class Module(Protocol):
    in_type: FieldType
    out_type: FieldType
    training: bool


class Partitioned(Protocol):
    """A module that treats its fields in sets, under keys such as their size."""

    _contiguous: dict[Key, bool]  # In the order of each set's first channel.
    _nfields: dict[Key, int]


class Fieldwise(Module, Partitioned, Protocol):
    pass


class InnerBatchNorm(Fieldwise, Protocol):
    def get_submodule(self, target: str) -> nn.Module: ...


class Norm(Fieldwise, Protocol):
    """Each kind of norm has those of these that it needs."""

    affine: bool
    eps: float
    momentum: float | None
    num_batches_tracked: Tensor
    track_running_stats: bool
    _sizes: list[tuple[str, int]]
    _has_trivial: dict[Key, bool]


class Upsampling(Module, Protocol):
    _size: Sides | None
    _scale_factor: int | None
    _mode: str
    _align_corners: bool | None


class Window(Protocol):
    kernel_size: Sides
    stride: Sides
    padding: Sides
    dilation: Sides
    ceil_mode: bool


class MaxPool(Module, Window, Protocol):
    pass


class AveragePool(Module, Protocol):
    kernel_size: Sides
    stride: Sides
    padding: Sides
    ceil_mode: bool


class BlurredMaxPool(MaxPool, Protocol):
    filter: Tensor
    _pad: Sides


class NormMaxPool(Fieldwise, Window, Protocol):
    pass


class Nonlinearity(Fieldwise, Protocol):
    _function: Callable[[Tensor], Tensor]
    log_bias: Tensor | None  # This and the next, if it acts on norms.
    eps: Tensor
    A: Tensor  # If it acts on samples: from a field to those,
    Ainv: Tensor  # and back.


class GatedByOwnFields(Fieldwise, Protocol):
    bias: Tensor
    drop_gates: bool


class GatedByInput(Partitioned, Protocol):
    in_type: tuple[FieldType, FieldType]  # Of the gates, and of what they multiply.
    out_type: FieldType
    bias: Tensor


class Dropout(Fieldwise, Protocol):
    p: float
    inplace: bool


class Disentangling(Fieldwise, Protocol):
    _sizes: dict[str, int]


class Branching(Protocol):
    out_type: dict[str, FieldType]
    _contiguous: dict[str, bool]


class Merging(Protocol):
    out_type: FieldType
    _labels: list[list[str]]

    def get_submodule(self, target: str) -> nn.Module: ...
