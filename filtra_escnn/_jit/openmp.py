"""The OpenMP runtime that torch has loaded. A second one's threads would compete with torch's."""

import ctypes
import functools
import sys
from typing import NamedTuple

import numpy as np

from .._torch import EXTENSION_PATH
from .kernel import code_at, kernel
from .listing import current
from .pointers import Ints, embedded
from .values import Value

_SOURCE = ctypes.create_string_buffer(b";;;0;0;;")  # Intel's runtime asks where a call stands.


class Runtime(NamedTuple):
    is_intels: bool  # Otherwise it has GCC's interface, as Intel's and LLVM's do outside Windows.
    parallel: int
    thread_number: int

    def fork(self, member: kernel, argument: Value) -> None:
        """Run a kernel on the whole team: GCC's runtime ends the threads that a call leaves out."""
        code = member.compile(current().target, runtime=self)
        if self.is_intels:
            place = embedded(Ints, np.array([2 << 32, 0, ctypes.addressof(_SOURCE)]))
            code_at(self.parallel)(place.address, 1, code, argument)
        else:
            code_at(self.parallel)(code, argument, 0, 0)

    def argument(self, first: Value, third: Value) -> Value:
        """Which of a member's parameters is the argument of `fork`."""
        return third if self.is_intels else first


@functools.cache
def torchs() -> Runtime | None:
    # On macOS, torch calls the library that it names. On Linux, one that is loaded first wins.
    is_windows = sys.platform == "win32"
    paths = {"win32": ["libiomp5md.dll"], "darwin": [EXTENSION_PATH]}
    names = "__kmpc_fork_call" if is_windows else "GOMP_parallel", "omp_get_thread_num"
    for path in paths.get(sys.platform, [None, EXTENSION_PATH]):
        try:
            functions = [ctypes.CDLL(path)[name] for name in names]
        except (OSError, AttributeError):
            continue
        return Runtime(is_windows, *(ctypes.cast(f, ctypes.c_void_p).value or 0 for f in functions))
    return None
