"""Using a compiled kernel leaves the process's allocator as it was."""

import os
import platform

import pytest
from support import python

SCRIPT = """
import re, numpy, torch, filtra_escnn
from e2cnn import gspaces, nn

def mib():
    return int(re.search(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024

space = gspaces.Rot2dOnR2(4)
fields = nn.FieldType(space, [space.regular_repr] * 2)
nn.InnerBatchNorm(fields)(nn.GeometricTensor(torch.randn(4, 8, 32, 32), fields))
before = mib()
arrays = [numpy.ones(25 * 2**20, numpy.uint8) for _ in range(2)]
held = mib() - before
del arrays
print(held, mib() - before)
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
@pytest.mark.skipif("MALLOC_TRIM_THRESHOLD_" in os.environ, reason="the allocator keeps memory")
def test_freed_arrays_go_back_to_the_system():
    held, kept = map(int, python("-c", SCRIPT, fresh=True).split())
    assert held > 40 and kept < 10
