"""Building a user's model in a basis, and finding out which bases it can have."""

from collections.abc import Callable, Sequence

import torch

from .._hosts import is_filtra
from .._hosts.host import convolutions, layers
from .._hosts.protocols import FieldType, HostLayer
from .._tools.calling import declared_types
from .contenders import CONTENDERS, HARMONIC, SMOOTH, use_contender
from .reports import listed
from .users_code import failure_named

Builder = Callable[[], torch.nn.Module]
NO_CONVOLUTION = "the model calls no R2Conv, R3Conv, Linear or other layer that has a basis"


def require_builder(build: object) -> None:
    if isinstance(build, torch.nn.Module) or not callable(build):
        raise TypeError(f"build is a {type(build).__name__}; use a function that returns the model")


def built(build: Builder, contender: str, algorithm: str | None = None) -> torch.nn.Module:
    with failure_named("building the model fails"), use_contender(contender, algorithm):
        model = build()
    if not isinstance(model, torch.nn.Module):
        found = type(model).__name__
        raise TypeError(f"building the model returns a {found}; return a torch.nn.Module")
    return model


def specimen(build: Builder, algorithm: str | None = None) -> tuple[str, torch.nn.Module]:
    """The model in a basis that is quick to build, and that basis."""
    try:
        return SMOOTH, built(build, SMOOTH, algorithm)
    except ValueError:  # Its layers may name an interpolation.
        return "filtra", built(build, "filtra", algorithm)


def named_layers(model: torch.nn.Module) -> dict[str, HostLayer]:
    return {name or "layer": layer for name, layer, _ in layers(model)}


def input_type(model: torch.nn.Module) -> FieldType | None:
    """The model's own or, failing that, its first convolution's or its first `Linear`'s."""
    parts = model, *(layer for _, layer, _ in (*convolutions(model), *layers(model)))
    return next(iter(declared_types(parts, "in_type")), None)


def input_hint(model: torch.nn.Module, shapes: list[list[int]]) -> str:
    """The end of a message: what the model takes, if none of its inputs is like that."""
    if (in_type := input_type(model)) is None:
        return ""
    like = [4, in_type.size, *[17] * in_type.gspace.dimensionality]
    if all(len(shape) != len(like) for shape in shapes):
        return f"; its first layer takes a shape such as {','.join(map(str, like))}"
    if all(shape[1:2] != like[1:2] for shape in shapes):
        return f"; its first layer takes {in_type.size} channels"
    return ""


def contenders_for(model: torch.nn.Module, notes: list[str]) -> list[str]:
    spatial = list(convolutions(model))
    deciding = spatial or list(layers(model))
    if deciding and all(host.is_continuous(layer.in_type) for _, layer, host in deciding):
        groups = listed(sorted({layer.in_type.fibergroup.name for _, layer, _ in deciding}))
        notes.append(f"Only {HARMONIC} and {SMOOTH} cover {groups}, so the others are left out.")
        return [HARMONIC, SMOOTH]
    # A `Linear` has no filter to interpolate.
    return [name for name in CONTENDERS if spatial or not deciding or not CONTENDERS[name][1]]


def usable(
    make: Callable[[str], torch.nn.Module],
    contenders: Sequence[str],
    strict: bool,
    notes: list[str],
    may_share: bool = False,
) -> list[str]:
    """Those that can build the model. Two models that will be trained may not share layers."""
    names, unswitched, earlier = [], [], set[torch.Tensor]()
    for name in dict.fromkeys(contenders):
        try:
            named = named_layers(make(name))
        except ValueError as error:
            if strict:
                raise ValueError(f"in the basis {name}, {error}") from error
            cause = " ".join(str(error.__cause__ or error).split())
            notes.append(f"The basis {name} cannot build this model, and is left out: {cause}")
            continue
        weights = {layer.weights for layer in named.values()}
        if weights & earlier and not may_share:
            raise ValueError("building the model returns the same layers each time; make new ones")
        names.append(name)
        earlier = weights
        for path, layer in named.items():
            if (layer.basis if is_filtra(layer) else HARMONIC) != CONTENDERS[name][0]:
                unswitched.append(path)
    if unswitched:
        notes.append(
            "These layers name their own basis or have a continuous group, so they do not always "
            f"have the basis that is shown: {', '.join(dict.fromkeys(unswitched))}."
        )
    return names
