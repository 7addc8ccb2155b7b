"""The decorator that makes a Python function a kernel, and the calls between kernels."""

import inspect
import itertools
from collections.abc import Callable, Hashable, Iterator
from typing import SupportsIndex

from .compiler import LOCK, Target, compiler_for
from .listing import current, writing
from .pointers import Pointer
from .records import Record
from .values import INT, Value, constant

Argument = Value | Pointer | Record | SupportsIndex
_serial_numbers = itertools.count()


class Code(Value):
    """A function's address. Each argument is a word, and a checked pointer is three."""

    def __call__(self, *arguments: Argument) -> None:
        self.call("void", *arguments)

    def call(self, result: str, *arguments: Argument) -> Value:
        words = [word for argument in arguments for word in _words(argument)]
        signature = f"{result} ({', '.join(word.type for word in words)})*"
        function = current().compute(f"inttoptr {self} to {signature}")
        call = f"call {result} {function}({', '.join(map(str, words))})"
        if result != "void":
            return Value(result, 0, current().compute(call))
        current().do(call)
        return self


def code_at(address: int) -> Code:
    return Code(INT, 0, str(address))


def _words(argument: Argument) -> list[Value]:
    if isinstance(argument, Record):
        return [argument.words.address]
    if isinstance(argument, Pointer):
        return [argument.address, *(argument.bounds if current().target.checked else ())]
    return [constant(argument)]


class kernel:
    """The function runs once for each target, to write its instructions, which are then compiled.

    Its parameters are whole numbers, pointers and records. Those that are keyword-only are
    constants of the code instead, and may be anything that has a hash.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        parameters = inspect.signature(function).parameters.values()
        self._kinds = [p.annotation for p in parameters if p.kind != p.KEYWORD_ONLY]
        self._addresses: dict[Hashable, int] = {}

    def __call__(self, *arguments: Argument, **constants: Hashable) -> None:
        """From another kernel."""
        if len(arguments) != len(self._kinds):
            raise TypeError(f"{self._function.__name__} takes {len(self._kinds)} arguments")
        code_at(self.compile(current().target, **constants))(*arguments)

    def compile(self, target: Target, **constants: Hashable) -> int:
        """The address of its code."""
        key = target, frozenset(constants.items())
        if key not in self._addresses:
            with LOCK:
                if key not in self._addresses:
                    self._addresses[key] = self._generate(target, constants)
        return self._addresses[key]

    def _generate(self, target: Target, constants: dict[str, Hashable]) -> int:
        name, parameters = f"{self._function.__name__}.{next(_serial_numbers)}", []

        def words() -> Iterator[Value]:
            while True:
                parameters.append(Value(INT, 0, f"%{code.name()}"))
                yield parameters[-1]

        with writing(target) as code:
            self._function(*(_argument(kind, words()) for kind in self._kinds), **constants)
        return compiler_for(target)(code.module(name, list(map(str, parameters))), name)


def _argument(kind: type, words: Iterator[Value]) -> Argument:
    word = next(words)
    if issubclass(kind, Record):
        return kind.at(word)
    if issubclass(kind, Pointer):
        return kind(word, (next(words), next(words)) if current().target.checked else ())
    return word
