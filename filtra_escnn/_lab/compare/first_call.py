"""A model's first calls, which may build layers, and show what each convolution receives."""

import math
from typing import TYPE_CHECKING

import torch

from ..._checks import pair
from ..._hosts.geometric import is_geometric
from ..._hosts.host import host_of
from ..._tools.watching import leaves, watching
from ..building import NO_CONVOLUTION, input_type, named_layers
from .examples import Calling, Examples, described, require_memory

if TYPE_CHECKING:
    from escnn.nn import R2Conv


@torch.no_grad()
def first_calls(model: torch.nn.Module, examples: Examples) -> dict[str, torch.Tensor]:
    """Call the model in each mode. It returns each convolution's input, on the meta device."""
    inputs: dict[torch.nn.Module, torch.Tensor] = {}

    def record(module: torch.nn.Module, arguments: object) -> None:
        host = host_of(module)
        if host is not None and isinstance(module, host.convolutions) and module not in inputs:
            for given in filter(is_geometric, leaves(arguments).values()):
                like = torch.empty_like(given.tensor, device="meta")
                sizes = [_bytes_in_and_out(*entry) for entry in (*inputs.items(), (module, like))]
                require_memory(examples.shapes, sizes, examples.device)
                inputs[module] = like

    call = Calling(model, examples).on_examples()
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
        in_type, shapes = input_type(model), examples.shapes
        hint = ""
        if in_type is not None and all(shape[1:2] != [in_type.size] for shape in shapes):
            hint = f"; its first layer takes {in_type.size} channels"
        raise ValueError(
            f"the model fails on {described(shapes)} ({type(error).__name__}: {error}){hint}"
        ) from error
    for buffer, before in statistics:
        if not torch.equal(buffer, before):
            buffer.copy_(before)
    names = {layer: name for name, layer in named_layers(model).items()}
    if not names.keys() & inputs:
        raise ValueError(NO_CONVOLUTION)
    return {names[layer]: like for layer, like in inputs.items() if layer in names}


def _bytes_in_and_out(layer: "R2Conv", x: torch.Tensor) -> float:
    pixels = math.prod(pair(layer.stride)) ** (1 if hasattr(layer, "output_padding") else -1)
    return x.nbytes * (1 + pixels * layer.out_type.size / layer.in_type.size)
