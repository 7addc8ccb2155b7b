"""The hosts' constructors, with `basis=` and its companions."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

from .._conv.build import MAX_ROTATIONS, add_parameters, fields_of_one_group
from .._conv.geometry import checked_geometry, margins
from .._conv.options import HARMONIC, HARMONIC_ARGUMENTS, Options, resolve
from .._conv.route import Route, fixed_obstacle, refuse_fourier
from .host import Host

NEW_ARGUMENTS = "basis", "interpolation", "algorithm", "device", "dtype"


def constructor(host: Host, stock_init: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(stock_init)

    @functools.wraps(stock_init)
    def __init__(layer: Any, *args: Any, **keywords: Any) -> None:
        basis, interpolation, algorithm, device, dtype = (
            keywords.pop(name, None) for name in NEW_ARGUMENTS
        )
        bound = signature.bind(layer, *args, **keywords)
        bound.apply_defaults()
        arguments = bound.arguments
        options = resolve(basis, interpolation, algorithm, host.is_continuous(arguments["in_type"]))
        if options.basis != HARMONIC:
            _build_filtra(host, layer, arguments, options, device, dtype)
        elif device is None and dtype is None:
            stock_init(layer, *args, **keywords)
        else:
            # Stock layers share a cached basis, which must not move with this one.
            arguments["recompute"] = True
            stock_init(*bound.args, **bound.kwargs)
            layer.to(device=device, dtype=dtype)
        if options.basis != HARMONIC or options.algorithm != "dense":
            set_algorithm(host, layer, options.algorithm)

    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
        for name in NEW_ARGUMENTS
    ]
    __init__.__signature__ = signature.replace(  # type: ignore[attr-defined]
        parameters=[*signature.parameters.values(), *added]
    )
    return __init__


def set_algorithm(host: Host, layer: Any, algorithm: str) -> None:
    if host.is_continuous(layer.in_type):
        route = Route(None, [], [], layer.kernel_size)
    else:
        sides = host.fields(layer.in_type), host.fields(layer.out_type)
        route = Route(host.planar_group(layer.space), *sides, layer.kernel_size)
    layer.algorithm, layer._filtra_route = algorithm, route
    if algorithm == "fourier" and (reason := fixed_obstacle(layer)):
        raise refuse_fourier(reason)


def _build_filtra(
    host: Host,
    layer: Any,
    arguments: dict[str, Any],
    options: Options,
    device: torch.device | str | None,
    dtype: torch.dtype | None,
) -> None:
    for name in HARMONIC_ARGUMENTS:
        if arguments[name] is not None and not options.from_block:
            raise ValueError(
                f"{name}={arguments[name]!r} tunes the harmonic basis and has no meaning for "
                f"basis={options.basis!r}; leave it out, or pass basis='harmonic'"
            )
    in_type, out_type = arguments["in_type"], arguments["out_type"]
    _check_types(host, in_type, out_type, options.basis)
    geometry = checked_geometry(arguments, isinstance(layer, host.nn.R2ConvTransposed))
    fields_of_one_group("out_type", out_type.representations, geometry["groups"])
    in_count = len(fields_of_one_group("in_type", in_type.representations, geometry["groups"]))

    host.nn.EquivariantModule.__init__(layer)
    types = {"space": in_type.gspace, "in_type": in_type, "out_type": out_type}
    for name, value in (types | geometry | host.layer_attributes).items():
        setattr(layer, name, value)
    layer._reversed_padding_repeated_twice = margins(layer)  # For subclasses' own `forward`s.
    layer._basisexpansion = add_parameters(
        layer,
        host.planar_group(in_type.gspace),
        host.fields(in_type)[:in_count],
        host.fields(out_type),
        options,
        arguments["bias"],
        arguments["initialize"],
        device,
        dtype,
    )


def _check_types(host: Host, in_type: Any, out_type: Any, basis: str) -> None:
    for name, value in ("in_type", in_type), ("out_type", out_type):
        if not isinstance(value, host.nn.FieldType):
            raise TypeError(
                f"{name}={value!r} is not a field type; use {host.nn.__name__}.FieldType"
            )
        if not isinstance(value.gspace, host.planar_space):
            raise ValueError(f"{name}={value} does not lie on the plane; use a gspace on R2")
        if host.is_continuous(value):
            raise ValueError(
                f"{name}={value} has the continuous group {value.fibergroup.name}, but "
                f"basis={basis!r} needs a finite one; use C_N or D_N, or basis='harmonic'"
            )
    if in_type.gspace != out_type.gspace:
        raise ValueError(
            f"in_type lies on {in_type.gspace.name} and out_type on {out_type.gspace.name}; "
            "use one gspace for both"
        )
    if host.planar_group(in_type.gspace).rotations > MAX_ROTATIONS:
        raise ValueError(
            f"in_type has the group {in_type.fibergroup.name}, which is too large; "
            f"use C_N or D_N with N of {MAX_ROTATIONS} or less"
        )
