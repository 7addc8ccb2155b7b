"""The text of the function that is being generated, in LLVM's assembly language."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from .compiler import Target


class Listing:
    def __init__(self, target: Target) -> None:
        self.target, self.block = target, "entry"
        self.lines = ["entry:"]
        self.declarations: set[str] = set()
        self._numbers = itertools.count()

    def name(self) -> str:
        return f"v{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def compute(self, instruction: str) -> str:
        result = f"%{self.name()}"
        self.lines.append(f"{result} = {instruction}")
        return result

    def begin(self, block: str) -> None:
        self.block = block
        self.lines.append(f"{block}:")

    def module(self, name: str, parameters: list[str]) -> str:
        heading = f"define void @{name}({', '.join(parameters)}) nounwind {{"
        return "\n".join([*self.declarations, heading, *self.lines, "ret void", "}"])


# A kernel that calls another has it compiled on the way. The compiler's lock guards this stack.
_open: list[Listing] = []


def current() -> Listing:
    return _open[-1]


@contextmanager
def writing(target: Target) -> Iterator[Listing]:
    _open.append(Listing(target))
    try:
        yield _open[-1]
    finally:
        _open.pop()
