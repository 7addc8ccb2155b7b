"""The only code that reads torch's private names."""

from collections.abc import Callable

import torch
from torch.autograd import forward_ad
from torch.utils import _pytree

pytree = _pytree


def is_exporting() -> bool:
    # In torch 2.11, `is_exporting` is true under `torch.compile` as well. Its flag is not.
    return torch.compiler.is_exporting() and torch.compiler._is_exporting_flag


def transforms_are_active() -> bool:
    """Whether torch.func or forward-mode differentiation is at work."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def active_transforms() -> list[str]:
    return [level.key().name for level in torch._C._functorch.get_interpreter_stack() or ()]


def is_eager() -> bool:
    """Whether no compiler, tracer, transform or dispatch mode is watching."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or transforms_are_active()
    )


def is_plain_inference() -> bool:
    return is_eager() and not torch.is_grad_enabled()


def own_modules(module: torch.nn.Module) -> dict[str, torch.nn.Module | None]:
    """The live table of children. Unlike `named_children`, it lists one that is used twice."""
    return module._modules


def own_parameters(module: torch.nn.Module) -> dict[str, torch.nn.Parameter | None]:
    return module._parameters


def own_buffers(module: torch.nn.Module) -> dict[str, torch.Tensor | None]:
    return module._buffers


def forward_hooks(module: torch.nn.Module) -> list[object]:
    """The hooks that run before and after `forward`."""
    return [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]


def run_while_compiling(function: Callable) -> Callable:
    """`torch.compiler.assume_constant_result`, without the seconds that its import takes."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def is_recording() -> bool:
    """Whether torch.compile, torch.export or torch.jit.trace is making a graph."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def untracked_view(tensor: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    """A view that autograd takes for a new tensor. Nothing else may use the original."""
    return torch.ops.aten._unsafe_view(tensor, shape)


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether a call of the module runs a hook of its own, forward or backward."""
    return bool(forward_hooks(module) or module._backward_hooks or module._backward_pre_hooks)
