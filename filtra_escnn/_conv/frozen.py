"""In inference, a layer's last filter serves for as long as its parameters keep their values.

It compares the values themselves, since `weights.data.mul_()` leaves no other trace. So they have
to lie in main memory: on a GPU that would wait for the device, and cost more than the expansion.
"""

import ctypes
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter

from .._basis.basis import Layer
from .._fourier.plan import Plan
from .._torch import own_parameters
from .convolvers import Convolver


class Frozen(NamedTuple):
    form: tuple[Plan | None, torch.dtype, int, int]
    weights: bytes
    bias: bytes
    operands: tuple[Tensor, Tensor | None, Tensor | None]  # As `Convolver.convolve` takes them.


def freeze(layer: Layer, convolver: Convolver, last: Frozen | None) -> Frozen | None:
    """The last one, if it still holds. None if the parameters cannot be compared."""
    parameters = own_parameters(layer)
    held, held_bias = parameters.get("weights"), parameters.get("bias")
    weights = _memory(held)
    bias = b"" if held_bias is None and layer.bias is None else _memory(held_bias)
    if held is None or weights is None or bias is None:
        return None
    form = convolver.plan, held.dtype, len(weights), len(bias)
    if last and last.form == form and last.weights.startswith(weights) and last.bias == bytes(bias):
        return last
    with torch.inference_mode(False), torch.no_grad():  # A fast export's backward pass saves them.
        operand, expanded_bias = convolver.expand(layer)
        operands = operand, expanded_bias, convolver.pack(operand)
    return Frozen(form, bytes(weights), bytes(bias), operands)


def _memory(parameter: Tensor | None) -> ctypes.Array | None:
    """The bytes of a plain parameter, in place. torch.equal is far slower on them."""
    if type(parameter) is not Parameter or not (parameter.is_cpu and parameter.is_contiguous()):
        return None
    address = parameter.data_ptr()  # It is 0 while sharded training has freed the storage.
    return (ctypes.c_char * parameter.nbytes).from_address(address) if address else None
