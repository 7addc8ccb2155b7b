"""What a piece of code would ask of a GPU, seen on any device. It never imports filtra_escnn."""

import contextlib
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

FREE = "view", "empty", "detach", "alias"
# Each fills its result with zeros, and then copies into it.
TWO_KERNELS = "slice_backward", "select_backward"


class Launches(TorchDispatchMode):
    """The operators that would launch a kernel, the reads, and the devices that are touched."""

    def __init__(self, keep_calls=True):
        """Autograd copies a gradient that a kept call still holds, which adds launches."""
        super().__init__()
        self.keep_calls = keep_calls
        self.calls, self.operators, self.devices, self.reads = [], [], set(), []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        result = operator(*arguments, **keywords or {})
        if operator.namespace not in ("aten", "filtra_escnn"):
            return result
        if self.keep_calls:
            self.calls.append((operator, (arguments, keywords or {}), result))
        tensors = [t for t in tree_leaves((arguments, result)) if isinstance(t, torch.Tensor)]
        self.devices.update(tensor.device.type for tensor in tensors)
        if torch.Tag.data_dependent_output in operator.tags:
            self.reads.append(arguments[0])
        elif not operator.is_view and not any(word in str(operator) for word in FREE):
            self.operators += [str(operator)] * (1 + any(w in str(operator) for w in TWO_KERNELS))
        return result


@contextlib.contextmanager
def unnoticed_launches():
    """Code that looks for a mode finds none, and so takes the route that it takes unwatched."""
    no_modes = mock.patch.object(torch._C, "_len_torch_dispatch_stack", return_value=0)
    with Launches(keep_calls=False) as seen, no_modes:
        yield seen
