"""Pickling the hosts' planar groups, representations, gspaces and field types.

They hold lambdas, and hashes that depend on the process, so each is rebuilt from its arguments.
Saved models name the functions `_irrep` and `_representation`: they must stay where they are.
"""

import copyreg
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np


def register(
    groups: ModuleType,
    field_type: type,
    irrep_id: Callable[[Any], tuple[int, ...]],
    spaces: dict[type, Callable[[Any], tuple]],
) -> None:
    def highest_frequency(group: Any) -> int:
        irreps = group._irreps.values()
        return max(irrep.attributes["frequency"] for irrep in irreps)

    planar_groups: dict[type, Callable[[Any], tuple]] = {
        groups.CyclicGroup: lambda g: (groups.cyclic_group, (g.order(),)),
        groups.DihedralGroup: lambda g: (groups.dihedral_group, (g.rotation_order,)),
        groups.SO2: lambda g: (groups.so2_group, (highest_frequency(g),)),
        groups.O2: lambda g: (groups.o2_group, (highest_frequency(g),)),
    }

    def reduce_representation(field: Any) -> Any:
        if type(field.group) not in planar_groups:
            return object.__reduce_ex__(field, 4)
        if isinstance(field, groups.IrreducibleRepresentation):
            return _irrep, (field.group, irrep_id(field))
        return _representation, (
            type(field),
            field.group,
            field.name,
            field.irreps,
            field.change_of_basis,
            field.change_of_basis_inv,
            sorted(field.supported_nonlinearities),
            field.attributes,
        )

    reducers = {
        **planar_groups,
        **spaces,
        groups.Representation: reduce_representation,
        groups.IrreducibleRepresentation: reduce_representation,
        field_type: lambda fields: (field_type, (fields.gspace, fields.representations)),
    }
    for cls, reducer in reducers.items():
        copyreg.pickle(cls, reducer)


def _irrep(group: Any, irrep_id: tuple[int, ...]) -> Any:
    return group.irrep(*irrep_id)


def _representation(
    cls: type,
    group: Any,
    name: str,
    irreps: list,
    change_of_basis: np.ndarray,
    inverse: np.ndarray,
    nonlinearities: list[str],
    attributes: dict[str, Any],
) -> Any:
    # The constructor refuses a name that the group knows already.
    field = cls(
        group,
        "",
        irreps,
        change_of_basis,
        nonlinearities,
        change_of_basis_inv=inverse,
        **attributes,
    )
    field.name = name
    known = group.representations.get(name)
    return known if known == field else field
