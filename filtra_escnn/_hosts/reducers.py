"""Pickling the hosts' groups, representations, gspaces and field types.

They hold lambdas, and hashes that depend on the process, so each is rebuilt from its arguments.
"""

import sys
from collections.abc import Callable
from operator import attrgetter

from .. import _pickled
from .host import Host, Replacement, replacing
from .protocols import FieldType, HostGroup, Representation, Space

Reduced = tuple[object, ...]
# A group's class → the function that makes it.
FACTORIES = {
    "CyclicGroup": "cyclic_group",
    "DihedralGroup": "dihedral_group",
    "SO2": "so2_group",
    "O2": "o2_group",
    "SO3": "so3_group",
    "O3": "o3_group",
    "Octahedral": "octa_group",
    "Icosahedral": "ico_group",
    "DirectProductGroup": "direct_product",
    "DoubleGroup": "double_group",
}


def reducing(reduce: Callable[..., Reduced | None]) -> Replacement:
    """A `__reduce_ex__` for the host's own classes. Where `reduce` gives None, the stock one."""

    def method(host: Host, stock: Callable, thing: object, protocol: int) -> Reduced:
        is_hosts = type(thing).__module__.startswith(f"{host.package}.")
        return (is_hosts and reduce(host, thing)) or stock(thing, protocol)

    return replacing(method)


def group(host: Host, thing: HostGroup) -> Reduced | None:
    kind = type(thing).__name__
    if kind not in FACTORIES:
        return None
    factory = getattr(sys.modules[f"{host.package}.group"], FACTORIES[kind])
    if kind in ("DirectProductGroup", "DoubleGroup"):
        *factors, keys = attrgetter("G1", "G2", "_keys")(thing)
        return factory, (*factors[kind == "DoubleGroup" :], keys.get("name"))
    if kind in ("Octahedral", "Icosahedral"):
        return factory, ()
    if thing.order() > 0:
        return factory, (getattr(thing, "rotation_order", thing.order()),)
    return factory, (max(map(host.highest_frequency, attrgetter("_irreps")(thing).values())),)


def representation(host: Host, field: Representation) -> Reduced | None:
    if type(field.group).__name__ not in FACTORIES:
        return None
    if type(field).__name__ == "IrreducibleRepresentation":
        return _pickled.irrep, (field.group, host.irrep_id(field))
    parts = attrgetter("group", "name", "irreps", "change_of_basis", "change_of_basis_inv")(field)
    nonlinearities, attributes = attrgetter("supported_nonlinearities", "attributes")(field)
    return _pickled.representation, (type(field), *parts, sorted(nonlinearities), attributes)


def space(host: Host, thing: Space) -> Reduced | None:
    return host.rebuild_space(thing) if type(thing.fibergroup).__name__ in FACTORIES else None


def field_type(host: Host, thing: FieldType) -> Reduced | None:
    is_plain = type(thing) is host.nn.FieldType
    return (type(thing), (thing.gspace, thing.representations)) if is_plain else None
