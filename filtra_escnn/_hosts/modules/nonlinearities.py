"""The nonlinearities that look at a whole field, and dropout of whole fields."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..._native import sampled
from ..host import Host, replacing
from ..protocols import GeometricTensor
from .channels import Channels, FieldSet, by_size, lengths, like, mixed, sizes_of
from .module_types import Dropout, GatedByInput, GatedByOwnFields, Module, Nonlinearity
from .wrapping import checked_tensor, shared_points

GATES = "gate"  # The hosts' key for them.


def by_norm(module: Nonlinearity, x: Tensor) -> Tensor:
    channels = by_size(module, "indices_{}")
    if module.log_bias is not None:
        biases = _deal(module.log_bias.exp().reshape(1, -1), channels.sets)
    parts = []
    for i, fields in enumerate(channels.split(x)):
        subfields = fields.unflatten(2, (-1, sizes_of(channels.sets[i].key)[1]))
        norms = lengths(subfields)
        shifted = norms if module.log_bias is None else norms - _leading(biases[i], norms)
        factors = module._function(shifted) / torch.maximum(norms, module.eps)
        parts.append((subfields * factors.masked_fill(norms <= module.eps, 0)).flatten(2, 3))
    return like(x, channels.join(parts))


def by_samples(module: Nonlinearity, x: Tensor) -> Tensor:
    """`FourierPointwise` and its quotient form."""
    for function, name in sampled.ACTIVATIONS:
        if module._function is function and sampled.covers(x, module.A, module.Ainv):
            return sampled.sampled(x, module.A, module.Ainv, name)
    # With the pixels on one axis the samples are no view, so the function is cheap in place.
    fields = (x.flatten(2) if x.ndim > 2 else x).unflatten(1, (-1, module.A.shape[1]))
    y = mixed(module.Ainv, module._function(mixed(module.A, fields)))
    return y.reshape(x.shape[0], module.out_type.size, *x.shape[2:])


def gated(module: GatedByOwnFields, x: Tensor) -> Tensor:
    """`GatedNonLinearity1` and its induced form, whose gates are among the input's fields."""
    gates = FieldSet(GATES, module.bias.numel(), getattr(module, "quotient_size", 1))
    sets = [
        gates if key == GATES else FieldSet(key, module._nfields[key], sizes_of(key)[0])
        for key in module._contiguous
    ]
    parts = Channels(module, sets, "input_indices_{}").split(x)
    position = list(module._contiguous).index(GATES)
    opened = _open(module, parts.pop(position))
    gated = sets[:position] + sets[position + 1 :]
    parts = _gate(parts, opened, gated)
    if not module.drop_gates:
        parts.insert(position, opened)
    channels = Channels(module, gated if module.drop_gates else sets, "output_indices_{}")
    return channels.join(parts).to(x.dtype).contiguous()


@replacing
def gated_by_another_input(
    host: Host,
    stock: Callable,
    module: GatedByInput,
    gates: GeometricTensor,
    input: GeometricTensor,
) -> GeometricTensor:
    gates_type, input_type = module.in_type
    values, x = checked_tensor(gates, gates_type, "gates"), checked_tensor(input, input_type)
    if values.shape[0] != x.shape[0] or values.shape[2:] != x.shape[2:]:
        raise AssertionError(
            f"gates has the shape {values.shape}; use the batch and pixels of input, {x.shape}"
        )
    channels = by_size(module, "indices_{}")
    parts = _gate(channels.split(x), _open(module, values.unsqueeze(2)), channels.sets)
    y = channels.join(parts).to(x.dtype).contiguous()
    return host.nn.GeometricTensor(y, module.out_type, *shared_points([input, gates]))


def _open(module: GatedByOwnFields | GatedByInput, gates: Tensor) -> Tensor:
    function = getattr(module, "function", torch.sigmoid)  # Only a fork of escnn has the option.
    return function(gates - _leading(module.bias.reshape(1, -1), gates))


def _gate(parts: list[Tensor], gates: Tensor, sets: list[FieldSet]) -> list[Tensor]:
    """Each subfield times its gate. `gates` is [batch, fields, subfields, ...]."""
    return [
        (fields.unflatten(2, (gates.shape[2], -1)) * own.unsqueeze(3)).flatten(2, 3)
        for fields, own in zip(parts, _deal(gates, sets), strict=True)
    ]


def _deal(values: Tensor, sets: list[FieldSet]) -> list[Tensor]:
    """Each set's share of axis 1. The hosts deal gates and biases to small fields first."""
    counts = {each.key: each.fields for each in sets}
    keys = sorted(counts)
    shares = values.split([counts[key] for key in keys], 1)
    return [shares[keys.index(each.key)] for each in sets]


def _leading(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(*values.shape, *[1] * (x.ndim - values.ndim))


def concatenated(module: Nonlinearity, x: Tensor) -> Tensor:
    return _interleave(module._function(x), module._function(-x))


def vector_field(module: Module, x: Tensor) -> Tensor:
    rotations = module.in_type.representations[0].size
    largest, turns = x.unflatten(1, (-1, rotations)).max(2)
    angles = turns.to(torch.promote_types(x.dtype, torch.float32)) * (math.tau / rotations)
    largest = largest.relu()
    return _interleave(angles.cos() * largest, angles.sin() * largest).to(x.dtype)


def _interleave(even: Tensor, odd: Tensor) -> Tensor:
    return torch.stack([even, odd], 2).flatten(1, 2).contiguous()


def field_dropout(module: Dropout, x: Tensor) -> Tensor:
    if not module.training:
        return x
    channels = by_size(module, "indices_{}")
    factors = []
    for _, fields, size in channels.sets:
        # Drawn as the hosts draw them, so that a seed drops the same fields.
        draws = torch.rand(
            x.shape[0], fields, 1, *x.shape[2:], dtype=torch.float32, device=x.device
        )
        kept = (draws > module.p).to(x.dtype)
        factor = kept / (1 - module.p) if module.p < 1 else kept
        factors.append(factor.expand(-1, -1, size, *x.shape[2:]))
    factor = channels.join(factors)
    return x.mul_(factor) if module.inplace else like(x, x * factor)
