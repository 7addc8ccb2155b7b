"""Turning equivariant modules into plain torch ones."""

from collections import OrderedDict
from typing import Any

import torch

from .._hosts.exporters import EXPORTERS
from .._hosts.host import host_of
from .copying import copy_model


def export(model: torch.nn.Module) -> torch.nn.Module:
    """Turn a layer or a `SequentialModule` into torch modules that take and return tensors.

    The result gives the model's outputs in eval mode and shares no storage with it. The model is
    left as it was.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; use a layer or a SequentialModule")
    return _plain(copy_model(model).eval(), "model").eval()


def _plain(module: Any, name: str) -> torch.nn.Module:
    host = host_of(module)
    forward = type(module).forward
    if forward is torch.nn.Sequential.forward or (
        host is not None and forward is host.nn.SequentialModule.forward
    ):
        # Not `named_children`, which would skip a layer that is used twice.
        steps = [(key, _plain(step, f"{name}.{key}")) for key, step in module._modules.items()]
        return torch.nn.Sequential(OrderedDict(steps))
    try:
        if host is None:
            if any(map(host_of, module.modules())):
                raise NotImplementedError("it has a forward of its own")
            return module
        for class_name, exporter in EXPORTERS.items():
            cls = getattr(host.nn, class_name)
            if isinstance(module, cls) and forward is cls.forward:
                return exporter(module)
        if _inherits_export_past_forward(type(module)):
            raise NotImplementedError("it has a forward of its own")
        return module.export()
    except NotImplementedError as error:
        raise TypeError(
            f"{name}, a {type(module).__name__}, has no plain torch form: "
            f"{' '.join(str(error).split())}. Give it an export() method, export its parts, or "
            "pass the whole model to torch.jit.trace"
        ) from None


def _inherits_export_past_forward(cls: type) -> bool:
    """Whether `export` comes from a base class that knows nothing of this class's `forward`."""
    nearest = next(base for base in cls.__mro__ if {"forward", "export"} & vars(base).keys())
    return "export" not in vars(nearest)
