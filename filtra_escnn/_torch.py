"""The only code that reads torch's private names.

The import needs only `_C` and `_pytree`, without which torch could not be imported either.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

import torch
from torch.autograd import forward_ad, profiler
from torch.utils import _pytree

if TYPE_CHECKING:
    import sympy

pytree = _pytree
# A search for a symbol there covers the libraries that it needs.
EXTENSION_PATH = torch._C.__file__


def is_exporting() -> bool:
    if torch.compiler.is_dynamo_compiling():
        return _dynamo_is_exporting()
    return torch.compiler.is_exporting()


def transforms_are_active() -> bool:
    """Whether torch.func or forward-mode differentiation is at work."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def active_transforms() -> list[str]:
    return [level.key().name for level in torch._C._functorch.get_interpreter_stack() or ()]


def is_eager() -> bool:
    """Whether a call may leave torch's dispatcher: no tracer, transform or mode would miss it."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or profiler._is_profiler_enabled
        or transforms_are_active()
        or may_be_recomputed()
    )


def may_be_recomputed() -> bool:
    """Whether saved tensors are hooked, as in both passes of a non-reentrant checkpoint.

    The two must save the same tensors, even if only one of them is watched.
    """
    if not torch.is_grad_enabled() or torch.compiler.is_compiling():
        return False
    autograd = torch._C._autograd
    if autograd._saved_tensors_hooks_get_disabled_error_message() is not None:
        return False
    try:  # torch 2.7 has no other way to ask. The setting is this thread's own.
        autograd._saved_tensors_hooks_disable("")
    except RuntimeError:
        return True
    finally:
        autograd._saved_tensors_hooks_enable()
    return False


def is_ordinary(tensor: torch.Tensor) -> bool:
    """Whether its memory holds its values: it is no subclass, nor meta, sparse, batched or lazy."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    # A tensor from inference mode lacks autograd's keys.
    return is_plain and not torch._C._dispatch_keys(tensor).raw_repr() & ~_ordinary_keys()


@functools.cache
def _ordinary_keys() -> int:
    keys = (
        torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
        for device in ("CPU", "CUDA")
        for key in (device, "ADInplaceOrView", f"Autograd{device}", f"Autocast{device}")
    )
    return functools.reduce(operator.or_, keys).raw_repr()


def is_plain_inference() -> bool:
    return is_eager() and not torch.is_grad_enabled()


def own_modules(module: torch.nn.Module) -> dict[str, torch.nn.Module | None]:
    """The live table of children. Unlike `named_children`, it lists one that is used twice."""
    return module._modules


def own_parameters(module: torch.nn.Module) -> dict[str, torch.nn.Parameter | None]:
    return module._parameters


def own_buffers(module: torch.nn.Module) -> dict[str, torch.Tensor | None]:
    return module._buffers


def forward_hooks(module: torch.nn.Module) -> list[Callable]:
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


def is_called_plainly(module: torch.nn.Module) -> bool:
    """Whether a call runs its class's `forward`, and no hook, not even one for all modules."""
    hooks = torch.nn.modules.module
    for_all = hooks._global_forward_pre_hooks or hooks._global_forward_hooks
    for_all = for_all or hooks._global_backward_pre_hooks or hooks._global_backward_hooks
    own = forward_hooks(module) or module._backward_hooks or module._backward_pre_hooks
    return not (for_all or own or "forward" in vars(module))


def written_arguments(node: torch.fx.Node) -> list[object]:
    """What an operator in a graph changes in place."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return []
    return [
        node.args[position] if position < len(node.args) else node.kwargs.get(argument.name)
        for position, argument in enumerate(node.target._schema.arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
    ]


def named_arguments(node: torch.fx.Node) -> dict[str, torch.fx.node.Argument]:
    """All of an operator's in a graph, with the defaults of those that it leaves out."""
    schema = node.target._schema.arguments if isinstance(node.target, torch._ops.OpOverload) else []
    given = dict(zip([argument.name for argument in schema], node.args, strict=False))
    return {argument.name: argument.default_value for argument in schema} | given | node.kwargs


def version_of(tensor: torch.Tensor) -> int:
    """It rises with each change in place, except through `.data`."""
    return tensor._version


def may_return_its_argument(node: torch.fx.Node) -> bool:
    """Whether an operator's result can share memory with its first argument."""
    returns = node.target._schema.returns if isinstance(node.target, torch._ops.OpOverload) else []
    return any(result.alias_info is not None for result in returns)


@contextmanager
def few_size_conditions() -> Iterator[None]:
    """Keeps torch.export from tying a graph to whether a size is 1, or a pool is off centre."""
    from unittest import mock

    from torch.fx.experimental import _config

    with (
        _config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]
        # Older versions of this floor division look at its remainder.
        mock.patch("torch._meta_registrations.div_rtn", operator.floordiv, create=True),
    ):
        yield


@contextmanager
def outside_the_trace() -> Iterator[None]:
    """Operators on real tensors then give real tensors, and torch.export records nothing."""
    from torch.utils._python_dispatch import _disable_current_modes

    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


def take_size_conditions(size: torch.SymInt) -> list["sympy.Basic"]:
    """Remove and return all that the running trace has assumed about sizes.

    torch.export would go on to solve these, which fails on those of a skip connection.
    """
    sizes = size.node.shape_env
    assumed = [*sizes.guards, *sizes.deferred_runtime_asserts.pop(None, ())]
    sizes.guards.clear()
    return [entry.expr for entry in assumed]


def graph_assert(condition: torch.fx.Proxy | float, message: str) -> None:
    """An `assert` that graphs keep."""
    torch._assert(condition, message)


def is_metadata_check(node: torch.fx.Node) -> bool:
    """torch.export adds these checks of a tensor's dtype and device."""
    return str(node.target) == "aten._assert_tensor_metadata.default"


def assert_on_device(condition: torch.Tensor, message: str) -> None:
    torch._assert_async(condition, message)


def tensors_are_fake() -> bool:
    """Whether tensors have no values. torch.export gets there before `is_exporting` is true."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def bfloat16_instructions() -> str | None:
    """The processor's own for multiplying in bfloat16: "amx", "avx512" or None."""
    queries = {"amx": "_is_amx_tile_supported", "avx512": "_is_avx512_bf16_supported"}
    # It is only a hint of speed, so a query that torch has dropped counts as a no.
    return next((name for name in queries if getattr(torch.cpu, queries[name], bool)()), None)


@run_while_compiling
def _dynamo_is_exporting() -> bool:
    """Traced, torch's own answer can be true under `torch.compile`. Run, it can miss an export."""
    from torch._dynamo.symbolic_convert import InstructionTranslator

    return torch.compiler.is_exporting() or InstructionTranslator.current_tx().export


def real_type(kind: type) -> type:
    """The type of what a tracer's stand-in stands for."""
    return {torch._subclasses.FakeTensor: torch.Tensor, torch.SymInt: int}.get(kind, kind)


def fp32_precision(backend: str, operation: str) -> str:
    """From torch 2.9. The public name for ("mkldnn", "all") sets another one."""
    return torch._C._get_fp32_precision_getter(backend, operation)


def set_fp32_precision(backend: str, operation: str, precision: str) -> None:
    torch._C._set_fp32_precision_setter(backend, operation, precision)


def cudnn_flags_without_tf32() -> AbstractContextManager[None]:
    """Keeps `cudnn.flags`, which torch.export uses, from reading and rewriting `allow_tf32`."""
    from unittest import mock

    return mock.patch.multiple(
        torch._C, _get_cudnn_allow_tf32=lambda: False, _set_cudnn_allow_tf32=lambda allowed: None
    )
