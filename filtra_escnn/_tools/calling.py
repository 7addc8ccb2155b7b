"""Calling a model that may take a `GeometricTensor` or a plain tensor."""

from collections.abc import Callable
from typing import Any

import torch

from .._hosts.host import host_of


class Caller:
    """Models take either kind, whatever their base class, so the first call tries both."""

    def __init__(self, module: Callable, in_type: Any) -> None:
        self.module, self.in_type = module, in_type
        host: Any = host_of(in_type)
        self._geometric_tensor = host.nn.GeometricTensor
        self._wrappings = [True, False] if host_of(module) else [False, True]

    def __call__(self, tensor: torch.Tensor) -> Any:
        failures = []
        for wraps in self._wrappings:
            if wraps and tensor.shape[1] != self.in_type.size:
                continue
            try:
                x = self._geometric_tensor(tensor, self.in_type) if wraps else tensor
                output = self.module(x)
            except (AssertionError, AttributeError, TypeError) as failure:
                failures.append(failure)
            else:
                self._wrappings = [wraps]
                return output
        raise failures[0]
