"""The hosts' constructors, with `basis=` and its companions."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import cast

import torch

from .._conv.geometry import ATTRIBUTES, Geometry
from .._conv.options import (
    HARMONIC_ARGUMENTS,
    Options,
    checked_options,
    resolve,
    use_basis,
    warn_once_per_block,
)
from .._math.bases import FULL, HARMONIC
from .attributes import reset_parameters
from .filtra import FiltraBasisExpansion, basis_refusal, checked_host, size_refusal
from .harmonic import is_pristine, unshare
from .host import CONVOLUTIONS, Host, is_convolution, layer_name, replacing
from .layers import attach, refresh_marker
from .protocols import FieldType, HostLayer
from .rebasing import IGNORED, IgnoredOptions

NEW_ARGUMENTS = "basis", "interpolation", "algorithm", "isotropic", "device", "dtype"
Device = torch.device | str | None
PLACES = {
    0: "a point; use no_base_space",
    2: "the plane; use a gspace on R2",
    3: "a volume; use a gspace on R3",
}


class _NoFilter(ValueError):
    pass


def constructor(host: Host, stock: Callable) -> Callable:
    signature = inspect.signature(stock)

    @functools.wraps(stock)
    def __init__(
        layer: HostLayer,
        *args: object,
        basis: str | None = None,
        interpolation: str | None = None,
        algorithm: str | None = None,
        isotropic: bool | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
        **keywords: object,
    ) -> None:
        bound = signature.bind(layer, *args, **keywords)
        bound.apply_defaults()
        asked = resolve(basis, interpolation, algorithm, isotropic)
        options = _options(host, layer, bound.arguments, asked, algorithm)
        if options.isotropic:
            vars(layer)["isotropic"] = True
        if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
            raise TypeError(f"dtype={dtype!r} is not a floating-point type; use torch.float32, say")
        if options.basis != HARMONIC:
            try:
                return _build_filtra(host, layer, bound.arguments, options, device, dtype)
            except _NoFilter as error:  # The harmonic basis may have one, with a wider cut-off.
                if not options.from_block:
                    raise
                options = _stay_harmonic(str(error), options, algorithm, stacklevel=2)
        stock(layer, *args, **keywords)
        is_ours = options.algorithm != "dense" or options.isotropic
        if not is_ours and device is None and dtype is None:
            return
        if not is_pristine(layer.basisexpansion):
            bound.arguments["recompute"] = True
            stock(*bound.args, **bound.kwargs)
        unshare(layer.basisexpansion)
        if device is None and not layer.weights.is_meta:  # Accelerate empties only parameters.
            device = layer.weights.device
        layer.to(device=device, dtype=dtype or layer.weights.dtype)
        if is_ours:
            attach(host, layer, options.algorithm).require_padding_mode_applies()
            refresh_marker(layer)

    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
        for name in NEW_ARGUMENTS
    ]
    vars(__init__)["__signature__"] = signature.replace(
        parameters=[*signature.parameters.values(), *added]
    )
    return __init__


def _options(
    host: Host,
    layer: HostLayer,
    arguments: Mapping[str, object],
    options: Options,
    own_algorithm: str | None,
) -> Options:
    """What the layer cannot have is an error, or a warning if only a block asked for it."""
    if not is_convolution(layer):
        options = options._replace(isotropic=False)  # A point has no border.
        if options.algorithm == "fourier" and not own_algorithm:
            options = options._replace(algorithm="auto")
    if options.basis == HARMONIC:
        return options
    types = _types(arguments)
    checked_host(*types)
    reason = basis_refusal(host, options.basis, *types)
    reason = reason or size_refusal(types[0], arguments.get("kernel_size"))
    if reason and options.from_block:
        return _stay_harmonic(reason, options, own_algorithm, stacklevel=3)
    ignored = [name for name in HARMONIC_ARGUMENTS if arguments.get(name) is not None]
    if ignored and not options.from_block:
        raise ValueError(
            f"{ignored[0]}={arguments[ignored[0]]!r} tunes the harmonic basis and has no meaning "
            f"for basis={options.basis!r}; leave it out, or pass basis='harmonic'"
        )
    if ignored:
        message = f"ignoring {', '.join(ignored)}, which only the harmonic basis takes"
        warn_once_per_block(message, stacklevel=3)
    return options


def _stay_harmonic(
    reason: str, options: Options, algorithm: str | None, stacklevel: int
) -> Options:
    warn_once_per_block(f"some layers stay harmonic, since {reason}", stacklevel + 1)
    return checked_options(HARMONIC, None, algorithm, options.isotropic)


def _types(arguments: Mapping[str, object]) -> tuple[FieldType, FieldType]:
    return cast(FieldType, arguments["in_type"]), cast(FieldType, arguments["out_type"])


def _build_filtra(
    host: Host,
    layer: HostLayer,
    arguments: Mapping[str, object],
    options: Options,
    device: Device,
    dtype: torch.dtype | None,
) -> None:
    """Fill in a host's layer with a FILTRA basis. The harmonic one is never built."""
    in_type, out_type = _types(arguments)
    geometry = _checked_geometry(arguments, in_type, CONVOLUTIONS.get(layer_name(layer), 0))
    _one_group("out_type", host, out_type, geometry.groups)
    basis, interpolation = options.basis, options.interpolation
    if not geometry.dimensions:  # With no taps to rotate, a `Linear` always has every matrix.
        basis, interpolation = basis if host.is_continuous(in_type) else FULL, None
    expansion = FiltraBasisExpansion(
        _one_group("in_type", host, in_type, geometry.groups),
        out_type,
        geometry.kernel_size,
        basis=basis,
        interpolation=interpolation,
    )
    if geometry.dimensions and expansion.dimension() == 0:
        raise _NoFilter(
            f"there is no equivariant filter from in_type={in_type} to out_type={out_type} at "
            f"kernel_size={geometry.kernel_size}; use a larger kernel, or a regular side"
        )

    host.nn.EquivariantModule.__init__(layer)
    attributes = vars(layer)
    attributes.update(space=in_type.gspace, in_type=in_type, out_type=out_type)
    attributes.update(basis=options.basis, interpolation=options.interpolation)
    if geometry.dimensions:
        attributes.update({name: arguments[name] for name in ATTRIBUTES if name in arguments})
        attributes.update(dict.fromkeys(host.dimension_attributes, geometry.dimensions))
        attributes.update(kernel_size=geometry.kernel_size, dilation=geometry.dilation)
        attributes["_reversed_padding_repeated_twice"] = geometry.margins  # For subclasses.
    tuning = {key: arguments[key] for key in HARMONIC_ARGUMENTS if arguments.get(key) is not None}
    if tuning:  # `load_as_saved` may have to build the harmonic basis after all.
        attributes[IGNORED] = IgnoredOptions(tuning)

    def zeros(size: int) -> torch.nn.Parameter:
        return torch.nn.Parameter(torch.zeros(size, device=device, dtype=dtype))

    # The bias comes first, as in the hosts: an optimiser's saved state goes by this order.
    bias_size = expansion._expansion.bias_size
    layer.bias = zeros(bias_size) if arguments["bias"] and bias_size else None
    layer.weights = zeros(expansion.dimension())
    layer.add_module("_basisexpansion", expansion)
    attach(host, layer, options.algorithm).require_padding_mode_applies()
    (reset_parameters if arguments["initialize"] else refresh_marker)(layer)


def _checked_geometry(
    arguments: Mapping[str, object], in_type: FieldType, dimensions: int
) -> Geometry:
    if in_type.gspace.dimensionality != dimensions:
        raise ValueError(f"in_type={in_type} does not lie on {PLACES[dimensions]}")
    geometry = Geometry.of(arguments, dimensions)
    geometry.require_even_padding()
    return geometry


def _one_group(argument: str, host: Host, field_type: FieldType, groups: int) -> FieldType:
    if groups == 1:
        return field_type
    fields = list(field_type.representations)
    first = fields[: len(fields) // groups]
    if first * groups != fields:
        raise ValueError(
            f"groups={groups} does not split {argument}, of {len(fields)} fields, into equal "
            f"parts; use a type that is one list of fields repeated {groups} times"
        )
    return host.nn.FieldType(field_type.gspace, first)


@replacing
def stays_harmonic(host: Host, stock: Callable, *args: object, **keywords: object) -> None:
    """The constructor of a steerable layer that has no FILTRA basis."""
    name = stock.__qualname__.partition(".")[0]
    warn_once_per_block(f"{name} has no FILTRA basis, and stays as it is", stacklevel=3)
    with use_basis(HARMONIC, isotropic=False):  # An `R3IcoConv` is an `R3Conv`.
        stock(*args, **keywords)
