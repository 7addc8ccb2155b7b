"""Copying a model so that the copy runs its own layers."""

import copy
from types import FunctionType
from typing import TypeVar

import torch

from .._hosts.geometric import basis_descriptions, is_group_theory
from .references import reachable

Model = TypeVar("Model", bound=torch.nn.Module)


def copy_model(model: Model) -> Model:
    """`copy.deepcopy`, made to work on steerable models, or a `TypeError` that names an attribute.

    Alone, it fails on tensors that have a graph, such as a stock layer's filter in eval mode, and
    on the groups of 3-D space. And it shares functions, so that `lambda x: self.conv(x)` in the
    copy would run the original's layer. That is refused.
    """
    held = reachable(model, ends=lambda part: isinstance(part, FunctionType))
    functions = [each.target for each in held.values() if isinstance(each.target, FunctionType)]
    # What a shared function holds is shared too, or the copy would miss what a hook adds to a list.
    captured = reachable(functions, ends=lambda part: _identity(part) is not None)
    copies = {key: each.target for key, each in captured.items() if not _identity(each.target)}
    for key, reference in held.items():
        part = reference.target
        if is_group_theory(part):
            copies[key] = part
        elif isinstance(part, torch.nn.Module):
            copies |= {id(shared): shared for shared in basis_descriptions(part).values()}
        elif isinstance(part, torch.nn.UninitializedBuffer):
            copies[key] = copy.copy(part)
        elif isinstance(part, torch.Tensor) and not part.is_leaf:
            copies[key] = part.detach().clone()
    copied = copy.deepcopy(model, copies)

    replaced = {key for key in held.keys() & copies if copies[key] is not held[key].target}
    found = reachable(copied, ends=lambda part: id(part) in replaced)
    originals = {_identity(held[key].target) for key in replaced} - {None}
    own = set(map(id, copies.values()))
    for key, reference in found.items():
        if key not in own and _identity(reference.target) in originals:
            raise TypeError(
                f"{reference.attribute} holds a {type(reference.target).__name__} of the model in "
                "a closure or the like, so a copy would go on using the original's; use a method "
                "that reaches it through self, or functools.partial"
            )
    return copied


def _identity(part: object) -> int | None:
    """Equal for a module and itself, and for tensors that share memory. None for all else."""
    if isinstance(part, torch.nn.Module):
        return id(part)
    if type(part) in (torch.Tensor, torch.nn.Parameter) and isinstance(part, torch.Tensor):
        return (part.layout == torch.strided and part.untyped_storage().data_ptr()) or id(part)
    return None
