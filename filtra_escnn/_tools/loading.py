"""Loading a checkpoint whose layers were built with other options than the model's."""

from collections.abc import Mapping

import torch
from torch import Tensor

from .._conv.checkpoint import SavedOptions, options_in, saved_options
from .._hosts.host import Host, layers
from .._hosts.layers import attach, marker_of, set_isotropic
from .._hosts.protocols import HostLayer
from .._hosts.rebasing import IGNORED, empty_like, replace_basis, require_plain_weights
from .._math.bases import HARMONIC


def load_as_saved(
    model: torch.nn.Module, checkpoint: Mapping[str, Tensor], strict: bool = True
) -> tuple[list[str], list[str]]:
    """Give each layer the basis that it has in a checkpoint, and then load the checkpoint.

    Use it where `load_state_dict` refuses a checkpoint for its basis, interpolation or `isotropic`.
    It changes the model in place, and with it the shape and the meaning of `weights`. So call it
    straight after building the model, before you copy it, wrap it or train it.

    Args:
        model: any module, from either host and in any basis.
        checkpoint: a `state_dict` of the same architecture. Its layers may be in several bases.
        strict: as in `load_state_dict`.

    Returns:
        The missing and the unexpected keys, as `load_state_dict` does.

    >>> import torch, filtra_escnn
    >>> from escnn import gspaces, nn
    >>> space = gspaces.rot2dOnR2(4)
    >>> fields = space.type(space.regular_repr)
    >>> saved, layer = nn.R2Conv(fields, fields, 3, basis="filtra"), nn.R2Conv(fields, fields, 3)
    >>> filtra_escnn.load_as_saved(layer, saved.state_dict())
    <All keys matched successfully>
    >>> layer.basis, torch.equal(layer.filter, saved.filter)
    ('filtra', True)
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; use a torch.nn.Module")
    if not isinstance(checkpoint, Mapping):
        raise TypeError(f"checkpoint is a {type(checkpoint).__name__}; use a state_dict")
    changes = []  # All are prepared first, so that a misfit leaves the model as it was.
    for name, layer, host in layers(model):
        prefix, marker = name and f"{name}.", marker_of(layer)
        own, saved = options_in(marker.key if marker else None), saved_options(checkpoint, prefix)
        if saved is None or saved == own:
            continue
        fresh = None
        if saved._replace(isotropic=own.isotropic) != own:
            require_plain_weights(name, layer)
            fresh = _built_as(saved, host, layer)
            keys = (key for key in checkpoint if key.startswith(prefix))
            try:
                fresh.load_state_dict({k.removeprefix(prefix): checkpoint[k] for k in keys}, False)
            except RuntimeError as error:
                raise RuntimeError(f"the checkpoint does not fit layer {name!r}: {error}") from None
        changes.append((host, layer, fresh, saved.isotropic))
    for host, layer, fresh, isotropic in changes:
        if fresh is None:
            set_isotropic(host, layer, isotropic)
            continue
        for name, _ in list(fresh.named_parameters()):  # Ties and optimisers hold the old objects.
            parameter = layer.get_parameter(name)
            parameter.data, parameter.grad = fresh.get_parameter(name).data, None
            fresh.register_parameter(name, parameter)
        replace_basis(layer, fresh)
    return model.load_state_dict(checkpoint, strict)


def _built_as(saved: SavedOptions, host: Host, layer: HostLayer) -> HostLayer:
    tuning = vars(layer).get(IGNORED, {}) if saved.basis == HARMONIC else {}
    options = {"interpolation": saved.interpolation, "isotropic": False, **tuning}
    fresh = empty_like(host, layer, saved.basis, options)
    algorithm = getattr(layer, "algorithm", "auto")
    attach(host, fresh, "auto" if algorithm == "fourier" else algorithm)
    if saved.isotropic:  # The constructor refuses a `padding_mode` that version 0.7 ignored.
        set_isotropic(host, fresh, True)
    return fresh
