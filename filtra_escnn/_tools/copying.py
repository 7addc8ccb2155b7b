"""Copying a model that may hold stock layers."""

import copy
from typing import TypeVar

import torch

Model = TypeVar("Model", bound=torch.nn.Module)


def copy_model(model: Model) -> Model:
    """`copy.deepcopy`, which alone fails on a stock layer in eval mode: its filter has a graph."""
    detached = {id(b): b.detach().clone() for b in model.buffers() if not b.is_leaf}
    return copy.deepcopy(model, detached)
