"""Loops and branches in a kernel. Python's own `for` and `if` unroll and specialise it."""

from collections.abc import Iterator
from contextlib import contextmanager

from .listing import current
from .values import Mask, Operand, Value, constant


def loop(
    start: Operand, stop: Operand, step: Operand = 1, carrying: list[Value] | None = None
) -> Iterator[Value]:
    """Like `range`, in the compiled code. The body may replace the entries of `carrying`."""
    code, carried = current(), [] if carrying is None else carrying
    before, first = code.block, [constant(start), *carried]
    head, body, after = code.name(), code.name(), code.name()
    code.do(f"br label %{head}")
    code.begin(head)
    line = len(code.lines)
    index, *inside = merged = [Value(v.element, v.width, f"%{code.name()}") for v in first]
    code.do(f"br {index < stop}, label %{body}, label %{after}")
    code.begin(body)
    carried[:] = inside
    yield index
    following = [index + step, *carried]
    code.lines[line:line] = [
        f"{value.name} = phi {value.type} [{old.name}, %{before}], [{new.name}, %{code.block}]"
        for value, old, new in zip(merged, first, following, strict=True)
    ]
    code.do(f"br label %{head}")
    code.begin(after)
    carried[:] = inside


@contextmanager
def when(condition: Mask) -> Iterator[None]:
    """Values that the body makes cannot be used after it."""
    code = current()
    body, after = code.name(), code.name()
    code.do(f"br {condition}, label %{body}, label %{after}")
    code.begin(body)
    yield
    code.do(f"br label %{after}")
    code.begin(after)


def cases(value: Value, options: range) -> Iterator[int]:
    """Write the body once for each option, and run the one that equals `value`, if any."""
    code = current()
    blocks, after = {option: code.name() for option in options}, code.name()
    table = " ".join(f"{value.type} {option}, label %{block}" for option, block in blocks.items())
    code.do(f"switch {value}, label %{after} [{table}]")
    for option, block in blocks.items():
        code.begin(block)
        yield option
        code.do(f"br label %{after}")
    code.begin(after)
