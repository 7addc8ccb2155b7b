"""Seeing what goes into and comes out of modules, whatever nests it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from numbers import Number
from threading import get_ident
from typing import TypeAlias

import torch
from torch.nn import Module
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from .._hosts.geometric import is_geometric, tensor_of
from .._hosts.protocols import GeometricTensor
from .._torch import pytree

Leaf = torch.Tensor | GeometricTensor | Number | str | None
Nested: TypeAlias = "Leaf | Sequence[Nested] | Mapping[str, Nested]"  # Arguments, or outputs.
Model = Callable[..., Nested]  # A module or a function.
Arguments = tuple[Nested, ...]


@contextmanager
def watching(
    model: Model,
    entering: Callable[[Module, Arguments], Arguments | None] = lambda module, arguments: None,
    leaving: Callable[[Module, Nested], Nested] = lambda module, output: None,
) -> Iterator[None]:
    """Observe each call of a module, be it `layer(x)` or `layer.forward(x)`.

    The second runs no hook, so the model's own `forward`s are replaced. Hooks see the modules that
    it does not hold, such as those of a plain function. What an observer returns, unless it is
    None, replaces what it saw.
    """

    def observed(part: Module, forward: Model, /, *given: Nested, **named: Nested) -> Nested:
        arguments = entering(part, (*given, *named.values())) or (*given, *named.values())
        keywords = dict(zip(named, arguments[len(given) :], strict=True))
        output = forward(*arguments[: len(given)], **keywords)
        return output if (replacement := leaving(part, output)) is None else replacement

    held = model.modules() if isinstance(model, Module) else ()
    parts = {part for part in held if not isinstance(part, torch.jit.ScriptModule)}
    thread = get_ident()

    def hook(observer: Callable) -> Callable:
        """Another thread's modules are none of this model's."""
        return lambda m, *seen: (
            None if m in parts or get_ident() != thread else observer(m, seen[-1])
        )

    with (
        torch.compiler.set_stance("force_eager"),
        register_module_forward_pre_hook(hook(entering)),
        register_module_forward_hook(hook(leaving)),
        ExitStack() as undo,
    ):
        for part in parts:
            own = {name: value for name, value in vars(part).items() if name == "forward"}
            vars(part)["forward"] = partial(observed, part, part.forward)
            undo.callback(vars(part).update, own)
            undo.callback(vars(part).pop, "forward")
        yield


def tensors_in(nested: Nested) -> list[torch.Tensor]:
    """The plain tensors, and the values of the geometric ones."""
    found = map(tensor_of, pytree.tree_leaves(nested, is_leaf=is_geometric))
    return [x for x in found if x is not None]


def leaves(nested: object) -> dict[str, object]:
    """What nested tuples, lists and dicts hold, by a path such as "[0]['logits']"."""
    found, _ = pytree.tree_flatten_with_path(nested, is_leaf=is_geometric)
    return {pytree.keystr(path): leaf for path, leaf in found}
