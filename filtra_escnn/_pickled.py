"""The names that saved models hold, besides the package's public ones. They must never move."""

import sys
from collections.abc import Callable
from types import ModuleType

import numpy as np
from torch import Tensor

from ._basis.expansion import Recipe
from ._conv.fixed import FixedConvolution
from ._hosts.filtra import FiltraBasisExpansion
from ._hosts.protocols import HostGroup, Representation
from ._math.planar import planar_group
from ._native.channelwise import Channelwise, Concatenation, GroupMaximum, Selection
from ._native.pools import CompiledPool
from ._native.runs import NativeRun
from ._native.sampled import SampledActivation

# The modules of a fast export.
_SMALL_STAGES = CompiledPool, Channelwise, Concatenation, GroupMaximum, Selection, SampledActivation
for _module in FixedConvolution, NativeRun, *_SMALL_STAGES:
    _module.__module__ = __name__


def irrep(group: HostGroup, irrep_id: tuple[int, ...]) -> Representation:
    return group.irrep(*irrep_id)


def representation(
    cls: Callable[..., Representation],
    group: HostGroup,
    name: str,
    irreps: list[object],
    change_of_basis: np.ndarray,
    inverse: np.ndarray,
    nonlinearities: list[str],
    attributes: dict[str, object],
) -> Representation:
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
    return known if known is not None and known == field else field


class _Format1Expansion(FiltraBasisExpansion):
    def __init__(self, *recipe: object) -> None:
        self._build(Recipe._make(recipe))

    def __setstate__(self, state: dict) -> None:
        anchor: Tensor = state["anchor"]
        self.__class__ = FiltraBasisExpansion  # type: ignore[assignment]
        self.to(anchor).train(state["mode"])


# Format 1 named private modules. A layer drops the route and the cache, and makes its own.
_FORMAT_1: dict[str, dict[str, object]] = {
    "_expansion": {},
    "_expansion.expansion": {"FiltraBasisExpansion": _Format1Expansion},
    "_hosts.pickling": {"_irrep": irrep, "_representation": representation},
    "_layer": {},
    "_layer.parameters": {"InferenceCache": tuple},
    "_layer.route": {"Route": lambda *recipe: None},
    "_math.group": {"PlanarGroup": planar_group},
}
for _path, _names in _FORMAT_1.items():
    _name = f"{__package__}.{_path}"
    vars(sys.modules.setdefault(_name, ModuleType(_name))).update(_names)
