"""The modules and operators that only move channels about."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from ..host import Host
from ..protocols import GeometricTensor
from .channels import attribute, by_name, index_of, like
from .module_types import Branching, Disentangling, Merging
from .wrapping import points_of, shared_points


def disentangle(module: Disentangling, x: Tensor) -> Tensor:
    """Each change of basis is a permutation, so one gather stands for all the products."""
    channels = by_name(module, module._sizes, "fiber_indices_{}")
    positions = channels.split(torch.arange(x.shape[1], device=x.device)[None])
    sources = [
        positions[i].index_select(2, attribute(module, "change_of_basis_{}", each.key).argmax(1))
        for i, each in enumerate(channels.sets)
    ]
    return like(x, x.index_select(1, channels.join(sources)[0]))


def branch(host: Host, stock: Callable) -> Callable:
    geometric_tensor = host.nn.GeometricTensor

    @functools.wraps(stock)
    def fields_labelled(module: Branching, input: GeometricTensor, label: str) -> GeometricTensor:
        x, labels, width = input.tensor, list(module._contiguous), module.out_type[label].size
        earlier = labels[: labels.index(label)]
        if all(module._contiguous[other] for other in [*earlier, label]):
            y = x.narrow(1, sum([module.out_type[other].size for other in earlier]), width)
        else:
            ends = attribute(module, "indices_{}", label)
            y = x[:, index_of(ends, module._contiguous[label], width, x.device)]
        return geometric_tensor(y, module.out_type[label], *points_of(input))

    return fields_labelled


def merge(host: Host, stock: Callable) -> Callable:
    geometric_tensor = host.nn.GeometricTensor

    @functools.wraps(stock)
    def forward(module: Merging, input: dict[str, GeometricTensor]) -> GeometricTensor:
        outputs = [
            module.get_submodule(f"submodule_{i}")(*[input[label] for label in labels])
            for i, labels in enumerate(module._labels)
        ]
        y = torch.cat([output.tensor for output in outputs], 1).contiguous()
        return geometric_tensor(y, module.out_type, *shared_points(outputs))

    return forward


def split(host: Host, stock: Callable) -> Callable:
    @functools.wraps(stock)
    def split_at(self: GeometricTensor, breaks: list[int] | None) -> list[GeometricTensor]:
        fields = len(self.type.representations)
        return stock(self, list(range(1, fields) if breaks is None else breaks))

    return split_at


def indexing(host: Host, stock: Callable) -> Callable:
    """Fields taken with a step. The hosts index by a list, which is copied to the device."""
    concatenate = host.nn.tensor_directsum

    @functools.wraps(stock)
    def get(self: GeometricTensor, slices: slice | int | tuple) -> GeometricTensor:
        if isinstance(slices, tuple) and len(slices) > 1 and isinstance(slices[0], (slice, int)):
            samples, fields, *pixels = slices
            stepped = isinstance(fields, slice) and fields.step not in (None, 1)
            if stepped and not self.tensor.is_cpu and not points_of(self):
                chosen = range(*fields.indices(len(self.type.representations)))
                return concatenate([stock(self, (samples, i, *pixels)) for i in chosen])
        return stock(self, slices)

    return get
