"""Giving a layer the basis of another, while it keeps its class, hooks and own attributes."""

from typing import Any

import torch

from .._conv.checkpoint import find_marker
from .._conv.parameters import is_filtra

_STOCK_STATE = "filter", "expanded_bias", "bias_expansion", "_rings", "_sigma", "_maximum_frequency"
_FILTRA_STATE = "basis", "interpolation", "_filtra_cache"
_TORCH_STATE = frozenset(vars(torch.nn.Module()))


def replace_basis(layer: Any, fresh: Any) -> None:
    outdated = (*_FILTRA_STATE, find_marker(layer._buffers)) if is_filtra(layer) else _STOCK_STATE
    for name in (*outdated, "algorithm", "_filtra_route"):
        vars(layer).pop(name, None)
        layer._buffers.pop(name, None)
    vars(layer).update({name: vars(fresh)[name] for name in vars(fresh).keys() - _TORCH_STATE})
    fresh.eval()  # This is when a stock layer makes its filter.
    fresh.basisexpansion.train(layer.training)
    for table in "_parameters", "_buffers", "_modules":
        getattr(layer, table).update(getattr(fresh, table))
