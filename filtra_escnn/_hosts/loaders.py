"""Layers that were built on the meta device, and filled without `load_state_dict`.

Accelerate and Transformers put each tensor straight into its module. So what loading would have
checked and worked out is done at the layer's first call.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from .. import _torch
from .._conv.checkpoint import Marker, signs_of
from .._conv.convolution import Convolution
from .host import Host, replacing
from .layers import attach, marker_of, refresh_marker
from .protocols import HostLayer


def settle(host: Host, layer: HostLayer, convolution: Convolution) -> Convolution:
    """The convolution that runs the layer from now on. Nothing may change under a tracer."""
    if layer.weights.is_meta or _torch.transforms_are_active() or _torch.is_exporting():
        return convolution
    if convolution.marker is not None:
        _require_record(convolution.marker, layer.get_buffer(convolution.marker.key))
    if _torch.is_recording() or type(layer.weights) is not torch.nn.Parameter:
        return convolution
    return attach(host, layer, convolution.algorithm)


def _require_record(marker: Marker, held: Tensor) -> None:
    message = (
        f"a layer with [{marker.record}] was built on the meta device and given weights, but its "
        f"key {marker.key} was not loaded with that record. So the weights are of another basis, "
        "interpolation or group, or were never loaded. Build the layer as it was saved, or call "
        "its reset_parameters() for fresh weights."
    )
    signs = signs_of(marker.record)
    if held.is_meta or held.shape != (len(signs),):
        raise RuntimeError(message)
    agrees = (held * held.new_tensor(signs) > 0).all()
    if torch.compiler.is_compiling():  # The graph may serve other layers too.
        _torch.assert_on_device(agrees, message)
    elif not (_torch.tensors_are_fake() or agrees):
        raise RuntimeError(message)


@replacing
def apply(
    host: Host,
    stock: Callable,
    layer: HostLayer,
    fn: Callable[[Tensor], Tensor],
    recurse: bool = True,
) -> HostLayer:
    """`Module._apply`, of which only `to_empty` takes a tensor off the meta device."""
    marker = marker_of(layer)
    is_lost = marker is not None and layer.get_buffer(marker.key).is_meta
    stock(layer, fn, recurse)
    if is_lost:
        refresh_marker(layer)
    return layer
