"""Telling whether a user's model has changed, by what it computes and not by its source files."""

import hashlib
import math
from collections.abc import Iterable

import torch

Behaviour = dict[str, list[float]]  # A few random projections of each quantity.
PROJECTIONS = 8
# Another machine rounds differently, and that can flip a ReLU, which changes the gradients.
TOLERANCES = {"weights": 1e-5, "training": 1e-4, "gradients": 1e-2, "inference": 1e-4}


def structure(model: torch.nn.Module) -> str:
    """A digest of its modules' names, settings and shapes."""
    hashed = hashlib.sha256()
    for name, part in model.named_modules():
        settings = part.extra_repr() if type(part).__module__.startswith("torch.") else ""
        shapes = [list(parameter.shape) for parameter in part.parameters(recurse=False)]
        hashed.update(f"{name} {type(part).__name__} {settings} {shapes}".encode())
    return hashed.hexdigest()[:12]


def behaviour(model: torch.nn.Module, images: torch.Tensor) -> Behaviour:
    """Of a model that was built under a fixed seed. Its weights are spoilt."""
    weights = [p for p in model.parameters() if p.requires_grad]
    found = {"weights": _projected(weights)}
    for weight in weights:
        if not (weight.abs() > 1e-3).any():  # A branch that starts switched off would not show.
            weight.detach().copy_(0.1 * torch.randn(weight.shape))
    output = model.train()(images)
    output.backward(torch.randn(output.shape).to(output))  # Reentrant checkpoints refuse `grad`.
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    found |= {"training": _projected([output]), "gradients": _projected(gradients)}
    with torch.no_grad():
        return found | {"inference": _projected([model.eval()(images)])}


def is_same(first: Behaviour, second: Behaviour) -> bool:
    return first.keys() == second.keys() and all(
        math.dist(first[name], second[name]) <= TOLERANCES[name] * math.hypot(*first[name])
        for name in first
    )


def _projected(tensors: Iterable[torch.Tensor]) -> list[float]:
    values = torch.cat([tensor.detach().cpu().flatten() for tensor in tensors]).real.double()
    random = torch.Generator().manual_seed(0)
    directions = (torch.randn(len(values), generator=random).double() for _ in range(PROJECTIONS))
    return [float((values @ direction).nan_to_num()) for direction in directions]
