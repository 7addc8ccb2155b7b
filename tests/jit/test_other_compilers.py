"""numba shares llvmlite with the kernel, and Triton brings an LLVM of its own."""

from importlib.util import find_spec

import pytest
from support import python

SCRIPT = """
import sys
sys.path[:0] = ["tests/fourier"]

def ours(size):
    from fourier_reference import Case
    Case(kernel_size=size).check()

def numba(size):
    import numba, numpy
    assert numba.njit(lambda x: (x * size).sum())(numpy.ones(100)) == 100 * size

def triton(size):
    from fourier_reference import Case
    from triton_without_a_card import compile_launches
    (kernel, *_) = compile_launches(Case(kernel_size=size), "tf32", 80, only=["correlate"])
    assert kernel.asm["cubin"]

for size in 1, 3:
    for name in sys.argv[1:]:
        globals()[name](size)
"""


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1], ids=["after", "before"])
@pytest.mark.parametrize("other", ["numba", "triton"])
def test_they_take_turns_to_compile_in_one_process(other, order, tmp_path):
    if not find_spec(other):
        pytest.skip(f"{other} is not installed")
    python("-c", SCRIPT, *["ours", other][::order], fresh=True, TRITON_CACHE_DIR=str(tmp_path))
