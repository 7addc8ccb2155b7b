"""Seeing what goes into and comes out of modules, whatever nests it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from .._hosts.geometric import is_geometric
from .._torch import pytree

Observer = Callable[[torch.nn.Module, object], None]


@contextmanager
def watching(
    entering: Observer = lambda module, arguments: None,
    leaving: Observer = lambda module, output: None,
) -> Iterator[None]:
    """Observe every module that is called, so that a plain function's are seen too."""
    with (
        torch.compiler.set_stance("force_eager"),
        register_module_forward_pre_hook(entering),
        register_module_forward_hook(lambda module, arguments, output: leaving(module, output)),
    ):
        yield


def leaves(nested: object) -> dict[str, object]:
    """What nested tuples, lists and dicts hold, by a path such as "[0]['logits']"."""
    found, _ = pytree.tree_flatten_with_path(nested, is_leaf=is_geometric)
    return {pytree.keystr(path): leaf for path, leaf in found}
