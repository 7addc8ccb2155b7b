"""Which values in a graph share memory, and which are changed in place."""

import operator

from torch.fx import Node

from ..._torch import may_return_its_argument, written_arguments


def allocator(node: Node) -> Node:
    """The node that allocated this one's memory, past any views and operators in place."""
    while node.target is operator.getitem or may_return_its_argument(node):
        source = node.kwargs.get("out", node.args[0])
        if not isinstance(source, Node):
            break
        node = source
    return node


def changed_by(node: Node) -> set[Node]:
    """The allocators of the memory that a node writes to."""
    return {allocator(written) for written in written_arguments(node) if isinstance(written, Node)}
