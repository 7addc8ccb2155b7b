"""Which values in a graph share memory, and which are changed in place.

Schemas do not always say, as for `type_as` or an autocast block, so a real run is watched too.
"""

import operator

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.node import Argument

from ..._torch import may_return_its_argument, pytree, version_of, written_arguments
from ..watching import Nested, tensors_in

aten = torch.ops.aten
# Whether these copy depends on the input, which one run cannot show. Their schemas say they do.
PASSING = operator.getitem, aten.type_as.default, aten.sum_to_size.default


def storages(nested: Nested) -> set[int]:
    dense = [tensor for tensor in tensors_in(nested) if tensor.layout == torch.strided]
    return {tensor.untyped_storage().data_ptr() for tensor in dense} - {0}


class _Watcher(Interpreter):
    """It marks each node with the places of the arguments that it shares, and that it changes."""

    def run_node(self, node: Node) -> Nested:
        given = [self.env[part] if isinstance(part, Node) else None for part in _arguments(node)]
        before = list(map(_versions, given))
        result = super().run_node(node)
        own = storages(result)
        node.meta["shares"] = [at for at, part in enumerate(given) if own & storages(part)]
        node.meta["writes"] = [at for at, part in enumerate(given) if _versions(part) != before[at]]
        return result


def watch(module: GraphModule, arguments: list[Tensor]) -> list[bool]:
    """Run a graph on copies, for the functions below. Returns whether it changed each argument."""
    devices = {x.device for x in arguments if x.is_cuda}
    # Tensors from inference mode do not count their changes.
    with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices):
        copies = [x.clone() for x in arguments]
        versions = _versions(copies)
        _Watcher(module).run(*copies, enable_io_processing=False)
    each = zip(copies, arguments, versions, strict=True)
    return [version_of(copy) != old or not is_unchanged(copy, x) for copy, x, old in each]


def is_unchanged(after: Tensor, before: Tensor) -> bool:
    after, before = after.to_dense(), before.to_dense()
    return after.equal(before) or torch.allclose(after, before, rtol=0, atol=0, equal_nan=True)


def allocators(node: Node) -> set[Node]:
    """The nodes that may have allocated this one's memory, past any views and writes in place."""
    found, reached = set(), [node]
    for node in reached:
        sources = _seen(node, "shares")
        if node.target in PASSING or may_return_its_argument(node):
            sources.append(node.kwargs.get("out", node.args[0]))
        elif getattr(node.target, "namespace", None) == "higher_order":  # A whole block.
            sources += node.all_input_nodes
        nodes = {source for source in sources if isinstance(source, Node)}
        if not nodes:
            found.add(node)
        reached += nodes.difference(reached)
    return found


def changed_by(node: Node) -> set[Node]:
    """The allocators of the memory that a node writes to."""
    written = pytree.tree_leaves(written_arguments(node)) + _seen(node, "writes")
    return set().union(*(allocators(part) for part in written if isinstance(part, Node)))


def _seen(node: Node, mark: str) -> list[Argument]:
    return [_arguments(node)[at] for at in node.meta.get(mark, ())]


def _arguments(node: Node) -> list[Argument]:
    return pytree.tree_leaves((node.args, node.kwargs))


def _versions(value: Nested) -> list[int]:
    return list(map(version_of, tensors_in(value)))
