"""Turning a model into one that needs no host."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ..._checks import require_one_of
from ..._conv.options import ALGORITHMS
from ..._hosts.host import layers
from ..._hosts.layers import convolution_of
from ..calling import at_any_size
from ..copying import copy_model
from ..precision import full_precision
from .sample import Nested, sample_of

_lock = threading.RLock()


@contextmanager
def _one_at_a_time() -> Iterator[None]:
    """torch's tracers patch torch itself while they run."""
    with _lock:
        yield


@_one_at_a_time()
@at_any_size()
@full_precision()
@torch.no_grad()
def export(model: torch.nn.Module, *examples: Nested, algorithm: str = "dense") -> torch.nn.Module:
    """Turn a model into a module on plain tensors that needs no escnn, and by default only torch.

    The result gives the model's outputs in eval mode and shares no storage with it. The model is
    left as it was, and no call changes the result.

    Args:
        model: any module. With no examples, a layer or a `SequentialModule`.
        examples: the arguments of one call, such as a tensor or a `GeometricTensor` of shape
            [batch, channels, height, width]. They may be nested in tuples, lists and dicts.
        algorithm: with "dense", the result runs torch's convolutions, whatever a layer's own
            `algorithm`. With "auto", "fastest" or "fourier" it keeps the Fourier convolution, and
            is several times faster on a CPU. It then needs examples, and this package to run.

    Returns:
        With examples, a `torch.fx.GraphModule` with its filters expanded and batch normalisation
        folded in. It takes any batch size and image size that keep the model on the examples' path.
        With none, each module's equivalent in `torch.nn`, or a `GraphModule` where there is none.

    Raises:
        TypeError: there is no such module, or it would give other outputs. The cause is named.

    >>> import filtra_escnn, torch
    >>> from escnn import gspaces, nn
    >>> space = gspaces.rot2dOnR2(8)
    >>> image, features = space.type(space.trivial_repr), space.type(space.regular_repr)
    >>> conv = nn.R2Conv(image, features, 5, basis="filtra")
    >>> filtra_escnn.export(conv)
    Conv2d(1, 8, kernel_size=(5, 5), stride=(1, 1))
    >>> model = nn.SequentialModule(conv, nn.InnerBatchNorm(features), nn.GroupPooling(features))
    >>> plain = filtra_escnn.export(model, torch.randn(1, 1, 9, 9))
    >>> plain(torch.randn(3, 1, 12, 20)).shape
    torch.Size([3, 1, 8, 16])
    """
    from .sequential import plain_modules  # These import sympy, which takes a while.
    from .tracing import traced

    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; use a torch.nn.Module")
    require_one_of("algorithm", algorithm, ALGORITHMS)
    if algorithm != "dense" and not examples:
        raise TypeError(f"algorithm={algorithm!r} needs examples; pass them as in export(model, x)")
    for name, tensor in *model.named_parameters(), *model.named_buffers():
        if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise TypeError(f"model.{name} has no values yet; load them, or call the model once")
    model = copy_model(model)
    for _, layer, _ in layers(model):
        if convolution_of(layer) is not None:
            layer.algorithm = "dense"
    model.eval()
    if not examples:
        plain = plain_modules(model, "model")
        plain.eval()  # An override may return nothing.
        return plain
    parameters = dict(model.named_parameters())
    sample = sample_of(model, examples)
    sample.outputs(model)
    if late := [name for name, _ in model.named_parameters() if name not in parameters]:
        raise TypeError(f"model.{late[0]} is made in the first call; call the model once first")
    return traced(model, sample, "model", algorithm).eval()
