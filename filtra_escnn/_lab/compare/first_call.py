"""A model's first calls, which may build layers, and show what each convolution receives."""

import math
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch

from ..._checks import pair
from ..._hosts.geometric import is_field_type, is_geometric
from ..._hosts.host import convolutions, host_of
from ..._hosts.protocols import FieldType
from ..._tools.calling import Caller
from ..._tools.watching import leaves, watching

if TYPE_CHECKING:
    from escnn.nn import R2Conv

SAMPLES = 8  # The batch on which equivariance is measured.
OTHER_MEMORY = 1.5  # A training step's peak, over the inputs and outputs of its convolutions.


def named_layers(model: torch.nn.Module) -> dict[str, "R2Conv"]:
    return {name or "layer": layer for name, layer, _ in convolutions(model)}


def input_type(model: torch.nn.Module) -> FieldType | None:
    """The model's own or, failing that, its first convolution's."""
    found = (getattr(part, "in_type", None) for part in (model, *named_layers(model).values()))
    return next(filter(is_field_type, found), None)


def caller(model: torch.nn.Module, x: torch.Tensor) -> Callable[[], object]:
    in_type = input_type(model)
    call = model if in_type is None else Caller(model, in_type)
    x = x.to(next((layer.weights.dtype for layer in named_layers(model).values()), x.dtype))
    return lambda: call(x)


@torch.no_grad()
def first_calls(model: torch.nn.Module, x: torch.Tensor) -> dict[str, torch.Tensor]:
    """Call the model in each mode. It returns each convolution's input, on the meta device."""
    inputs: dict[torch.nn.Module, torch.Tensor] = {}

    def record(module: torch.nn.Module, arguments: object) -> None:
        host = host_of(module)
        if host is not None and isinstance(module, host.convolutions) and module not in inputs:
            for given in filter(is_geometric, leaves(arguments).values()):
                like = torch.empty_like(given.tensor, device="meta")
                sizes = [_bytes_in_and_out(*entry) for entry in (*inputs.items(), (module, like))]
                require_memory(list(x.shape), sizes, x.device)
                inputs[module] = like

    call = caller(model, x)
    try:
        with watching(record):
            model.eval()
            call()
            model.train()
            statistics = [(buffer, buffer.clone()) for buffer in model.buffers()]
            call()
    except MemoryError:
        raise
    except Exception as error:
        in_type = input_type(model)
        takes = x.shape[1] if in_type is None else in_type.size
        raise ValueError(
            f"the model fails on an input of shape {tuple(x.shape)} "
            f"({type(error).__name__}: {error})"
            + ("" if takes == x.shape[1] else f"; its first layer takes {takes} channels")
        ) from error
    for buffer, before in statistics:
        if not torch.equal(buffer, before):
            buffer.copy_(before)
    names = {layer: name for name, layer in named_layers(model).items()}
    if not names.keys() & inputs:
        raise ValueError("the model calls no R2Conv or R2ConvTransposed, so it has no basis")
    return {names[layer]: like for layer, like in inputs.items() if layer in names}


def _bytes_in_and_out(layer: "R2Conv", x: torch.Tensor) -> float:
    pixels = math.prod(pair(layer.stride)) ** (1 if hasattr(layer, "output_padding") else -1)
    return x.nbytes * (1 + pixels * layer.out_type.size / layer.in_type.size)


def require_memory(shape: list[int], sizes: list[float], device: torch.device) -> None:
    """Refuse before allocating, since Linux would rather end the process than refuse."""
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
    elif hasattr(os, "sysconf"):
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    else:
        return
    if sum(sizes) > memory / OTHER_MEMORY or SAMPLES * max(sizes) > memory * shape[0]:
        raise MemoryError(
            f"an input of shape {tuple(shape)} needs more than the {memory / 1e9:.0f} GB of "
            f"memory of the device {device}; use a smaller batch or image"
        )
