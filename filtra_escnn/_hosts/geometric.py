"""The hosts' field types and geometric tensors, as the whole-model tools see them."""

from typing import TypeGuard

import torch

from . import HOST_NAMES
from .host import Host, host_of, is_hosts
from .protocols import FieldType, GeometricTensor


def is_field_type(thing: object) -> TypeGuard[FieldType]:
    return is_hosts(thing, "FieldType")


def is_geometric(thing: object) -> TypeGuard[GeometricTensor]:
    return is_hosts(thing, "GeometricTensor")


def is_group_theory(thing: object) -> bool:
    """Whether this is a group, a representation, a gspace or a field type, which never change."""
    package, _, path = type(thing).__module__.partition(".")
    return package in HOST_NAMES and path.startswith(("group.", "gspaces.", "nn.field_type"))


def basis_descriptions(module: torch.nn.Module) -> dict[str, object]:
    """What a stock expansion keeps about its basis and never changes. e2cnn names each weight."""
    if (
        not type(module).__module__.startswith(HOST_NAMES)
        or "Expansion" not in type(module).__name__
    ):
        return {}
    names = {"basis", "attributes", "_basis_to_ids", "_ids_to_basis", "_idx_to_ids", "_ids_to_idx"}
    return {name: vars(module)[name] for name in names & vars(module).keys()}


def owner(field_type: FieldType) -> Host:
    host = host_of(field_type)
    if host is None:
        raise TypeError(f"{field_type!r} is not a field type; use escnn's or e2cnn's FieldType")
    return host


def geometric(tensor: torch.Tensor, field_type: FieldType) -> GeometricTensor:
    return owner(field_type).nn.GeometricTensor(tensor, field_type)


def tensor_of(thing: object) -> torch.Tensor | None:
    """A plain tensor itself, a geometric tensor's values, and None for anything else."""
    if is_geometric(thing):
        return thing.tensor
    return thing if isinstance(thing, torch.Tensor) else None
