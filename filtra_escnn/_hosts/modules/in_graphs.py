"""The hosts' field types, geometric tensors and expansions in a graph. The values stay theirs."""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from ..._torch import pytree, run_while_compiling, tensors_are_fake
from ..host import Host, replacing
from ..protocols import FieldType, GeometricTensor, Representation, Restrictable, Space
from .wrapping import points_of

Subgroup = Hashable  # Each group has its own way to name them.
_FOLDERS = "nn.modules.basismanager", "nn.modules.r2_conv"  # escnn's and e2cnn's.
EXPANSIONS = tuple(f"{folder}.basisexpansion_blocks.BlocksBasisExpansion" for folder in _FOLDERS)
COMPARED_BY_VALUE = (
    *EXPANSIONS,
    *(f"{folder}.basisexpansion_singleblock.SingleBlockBasisExpansion" for folder in _FOLDERS),
    "kernels.AdjointBasis",
    "kernels.UnionBasis",
    "kernels.CircularShellsBasis",
    "kernels.GaussianRadialProfile",
    "kernels.SteerableKernelBasis",
    "kernels.WignerEckartBasis",
    "kernels.RestrictedWignerEckartBasis",
    "kernels.PointBasis",
)


def equality(host: Host, stock: Callable) -> Callable:
    field_type = host.nn.FieldType

    @functools.wraps(stock)
    def equal(first: FieldType, second: FieldType) -> bool:
        if not is_dynamo_compiling():
            return first is second or stock(first, second)
        if not isinstance(second, field_type) or first.size != second.size:
            return False
        # The hash is of the names. It spares the compiler a walk over every field.
        return first._hash == second._hash or _names(first) == _names(second)

    return equal


@replacing
def identity_first(
    host: Host, stock: Callable, first: Representation, second: Representation
) -> bool:
    """Each new field type compares all its fields, and the hosts compare even one with itself."""
    return first is second or stock(first, second)


def _names(fields: FieldType) -> list[str]:
    return [fields.gspace.fibergroup.name, *[field.name for field in fields.representations]]


def constructor(host: Host, stock: Callable) -> Callable:
    container = tuple if host.package == "escnn" else list

    @functools.wraps(stock)
    def initialise(
        self: FieldType, gspace: Space, representations: Sequence[Representation]
    ) -> None:
        if not is_dynamo_compiling():
            return stock(self, gspace, representations)
        names = [field.name for field in representations]
        distinct = {field.name: field for field in representations}
        if {field.group.name for field in distinct.values()} != {gspace.fibergroup.name}:
            raise AssertionError(f"representations are {names}; use some of {gspace.name}")
        attributes = {
            "gspace": gspace,
            "representations": container(representations),
            "size": sum([field.size for field in representations]),
            "_unique_representations": tuple(distinct.values()),
            "_uniform": len(distinct) == 1,
            "_hash": _hash_of(gspace.name + ": {" + ", ".join(names) + "}"),
            "_representation": None,
            "_field_start": None,
            "_field_end": None,
        }
        for name, value in attributes.items():
            setattr(self, name, value)

    return initialise


@run_while_compiling
def _hash_of(text: str) -> int:
    return hash(text)


def boundaries(first: int) -> Callable[..., property]:
    """`fields_start` from 0, and `fields_end` from 1, as lists that can slice in a graph."""

    def replacement(host: Host, stock: property) -> property:
        def get(fields: FieldType) -> Sequence[int]:
            if not is_dynamo_compiling():
                return stock.__get__(fields)
            edges = [0]
            for field in fields.representations:
                edges.append(edges[-1] + field.size)
            return edges[first : first + len(fields.representations)]

        return property(get, doc=stock.__doc__)

    return replacement


def restriction(host: Host, stock: Callable) -> Callable:
    @functools.wraps(stock)
    def restrict(fields: FieldType, id: Subgroup) -> FieldType:
        if not is_dynamo_compiling():
            return stock(fields, id)
        distinct = {field.name: field for field in fields.representations}
        restricted = {name: _restricted(field, id) for name, field in distinct.items()}
        representations = [restricted[field.name] for field in fields.representations]
        # The compiler cannot call a class from the closure of a type that it has built itself.
        field_type: Callable = type(fields.index_select([0]))
        return field_type(_restricted(fields.gspace, id), representations)

    return restrict


def _restricted(whole: Restrictable, id: Subgroup) -> Restrictable:
    return getattr(whole, whole._keep_restriction(id))


def restriction_keeper(host: Host, absent: Callable) -> Callable:
    """Restricts outside the graph, and leaves the result where the compiler can read and guard it.

    It is a method because the compiler of torch 2.7 passes no other object to such a function.
    """

    @run_while_compiling
    def _keep_restriction(whole: Restrictable, id: Subgroup) -> str:
        name, result = f"_restricted_{repr(id).encode().hex()}", whole.restrict(id)
        # A gspace comes with two maps between the groups.
        vars(whole).setdefault(name, result[0] if isinstance(result, tuple) else result)
        return name

    return _keep_restriction


def as_container(host: Host, stock: Callable) -> Callable:
    """torch.export takes and returns only tensors, and containers that are registered with it."""
    cls = host.nn.GeometricTensor

    def flatten(x: GeometricTensor) -> tuple[list[Tensor], FieldType]:
        return [x.tensor, *points_of(x)], x.type

    def with_names(x: GeometricTensor) -> tuple[list, FieldType]:
        names = map(pytree.GetAttrKey, ("tensor", "coords"))
        return list(zip(names, flatten(x)[0], strict=False)), x.type

    def unflatten(values: Iterable[Tensor], fields: FieldType) -> GeometricTensor:
        x: GeometricTensor = object.__new__(cls)  # torch puts in other things than tensors.
        tensor, coords, *_ = *values, None
        vars(x).update(tensor=tensor, type=fields)
        if host.package == "escnn":
            vars(x).update(coords=coords)
        return x

    pytree.register_pytree_node(cls, flatten, unflatten, flatten_with_keys_fn=with_names)
    return cls


@replacing
def integer_bounds(
    host: Host, stock: Callable, expansion: nn.Module, *args: object, **keywords: object
) -> None:
    """The hosts keep the ends of a block as tensors, which a graph cannot use as sizes."""
    stock(expansion, *args, **keywords)
    for name, bounds in vars(expansion).items():
        if name.startswith(("in_indices_", "out_indices_")):
            bounds[:] = map(int, bounds)


@replacing
def by_identity(host: Host, stock: Callable, module: nn.Module, *other: object) -> int | bool:
    """`__hash__` and `__eq__`. The hosts' read tensors, and torch.export keeps modules in sets."""
    if not (torch.compiler.is_compiling() or tensors_are_fake()):
        return stock(module, *other)
    return module is other[0] if other else id(module)
