"""The launches of a whole network. Run it in benchmarks/, in a process of its own."""

import contextlib
from typing import NamedTuple
from unittest import mock

import torch
from networks import STOCK, build
from published import EVERY_NETWORK, training_step
from rehearsal import Launches


@contextlib.contextmanager
def unnoticed_launches():
    """Code that looks for a mode finds none, and so takes the route that it takes unwatched."""
    no_modes = mock.patch.object(torch._C, "_len_torch_dispatch_stack", return_value=0)
    with Launches(keep_calls=False) as seen, no_modes:
        yield seen


class Count(NamedTuple):
    training: int
    inference: int
    expansions: int  # The launches in inference that make filters, which stock keeps instead.
    reads: int  # Values that a training step reads back from the device.


def count(name: str, contender: str) -> Count:
    """Ours run on the meta device, away from the CPU's own routes. Stock has to read values."""
    device = "cpu" if contender == STOCK else "meta"
    levels = 2 if EVERY_NETWORK[name].dimensions == 3 else None  # Their small size has no more.
    model = build(name, contender, 2, levels).to(device)
    optimiser = torch.optim.SGD(model.parameters(), 1e-6, foreach=True)
    inputs = model.inputs(2, model.small_size, device=device)
    with unnoticed_launches() as training:
        training_step(model, optimiser, inputs)
    # A stock layer also reads tensors that are no buffers, and so would stay on the CPU.
    buffers = [buffer.untyped_storage() for buffer in model.buffers()]
    reads = sum(tensor.untyped_storage() in buffers for tensor in training.reads)
    layers = [m for m in model.eval().modules() if hasattr(m, "expand_parameters")]
    layers = [m for m in layers if not {"filter", "matrix"} & dict(m.named_buffers()).keys()]
    with torch.no_grad():
        with unnoticed_launches() as inference:
            model(*inputs)
        with unnoticed_launches() as expansions:
            for layer in layers:
                layer.expand_parameters()
    return Count(*(len(seen.operators) for seen in (training, inference, expansions)), reads)
