"""Exporting with no examples: each step of a sequence becomes its twin, or else is traced."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress

import torch
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from ..._hosts import HOST_NAMES
from ..._hosts.equivalents import EQUIVALENTS
from ..._hosts.geometric import is_field_type
from ..._hosts.host import host_of
from ..._torch import forward_hooks, own_modules
from ..calling import Caller, typical_tensor
from ..copying import copy_model
from ..watching import leaves
from .checking import mismatch
from .sample import Sample
from .tracing import traced

# These hooks only work a module's weights out from its other parameters.
WEIGHT_HOOKS = BasePruningMethod, SpectralNorm, WeightNorm


def plain_modules(module: torch.nn.Module, name: str) -> torch.nn.Module:
    if not any(map(host_of, module.modules())):
        return module
    if _is_sequence(module):
        steps = {
            key: plain_modules(step, f"{name}.{key}")
            for key, step in own_modules(module).items()
            if step is not None
        }
        return torch.nn.Sequential(OrderedDict(steps))

    refusal = TypeError(
        f"{name} ({type(module).__name__}) cannot be exported without knowing its input; pass "
        "examples too, as in export(model, x)"
    )
    probes = _probes(module)
    probe = next(probes, None)
    if probe is None:
        if (
            getattr(module, "in_type", None) is None
        ):  # It declares no input, so its author is trusted.
            for twin in _twins(module):
                return twin
        raise refusal
    expected = probe.outputs(module)
    for twin in _twins(module):
        if mismatch(twin.eval(), probe, expected) is None:
            return twin
    plain = traced(module, probe, name)
    other = next(probes, None)
    if other is not None and mismatch(plain, other, other.outputs(module)) is not None:
        raise refusal  # The trace is tied to the probe's size, which is not the user's.
    return plain


def _is_sequence(module: torch.nn.Module) -> bool:
    """Whether it only chains its steps, and none of those converts between the kinds of tensor."""
    host = host_of(module)
    chain = torch.nn.Sequential if host is None else host.nn.SequentialModule
    return (
        type(module).forward is chain.forward
        and _is_unaltered(module)
        and all(_is_torchs(step) or any(map(host_of, step.modules())) for step in module.children())
    )


def _is_unaltered(module: torch.nn.Module) -> bool:
    hooks = forward_hooks(module)
    return "forward" not in vars(module) and all(isinstance(h, WEIGHT_HOOKS) for h in hooks)


def _is_torchs(module: torch.nn.Module) -> bool:
    return all(type(part).__module__.startswith("torch.") for part in module.modules())


def _twins(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """Ours, then the module's own `export`. Neither counts if a subclass has a newer `forward`."""
    host, cls = host_of(module), type(module)
    if host is None or not all(map(_is_unaltered, module.modules())):
        return
    listed = EQUIVALENTS.keys() & vars(host.nn)
    makers = [EQUIVALENTS[name] for name in listed if cls.forward is vars(host.nn)[name].forward]
    author = next(base for base in cls.__mro__ if {"forward", "export"} & vars(base).keys())
    if "export" in vars(author) or author.__module__.startswith(HOST_NAMES):
        makers.append(lambda module: copy_model(module).export())
    for make in makers:
        with suppress(Exception):  # It does not cover this module, which is then traced.
            twin = make(module)
            # A host's own classes would need the host. The user's are the user's choice.
            if not any(type(m).__module__.startswith(HOST_NAMES) for m in twin.modules()):
                yield twin


def _probes(module: torch.nn.Module) -> Iterator[Sample]:
    """Random inputs of the module's `in_type`, in those of a few sizes that it accepts."""
    in_types = list(filter(is_field_type, leaves(getattr(module, "in_type", None)).values()))
    like, random = typical_tensor(module), torch.Generator().manual_seed(0)
    caller = Caller(module, *in_types)
    for sides in _sizes(module, in_types[0].gspace.dimensionality) if in_types else ():
        inputs = tuple(torch.randn(2, t.size, *sides, generator=random).to(like) for t in in_types)
        with suppress(AssertionError, IndexError, RuntimeError, ValueError):  # A wrong size.
            Sample(inputs).outputs(caller)
            yield Sample(inputs, caller.wrapping)


def _sizes(module: torch.nn.Module, dimensions: int) -> list[tuple[int, ...]]:
    """A mask's, and then some in which no stride is centred on both sides of the first."""
    masks = [part.mask for part in module.modules() if type(part).__name__ == "MaskModule"]
    sizes = [tuple(mask.shape[2:]) for mask in masks if isinstance(mask, torch.Tensor)]
    sizes += [(12, 13, 14)[:dimensions], (32,) * dimensions]
    return sizes if dimensions > 2 else [*sizes, (129,) * dimensions, (256,) * dimensions]
