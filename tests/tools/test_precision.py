"""The tools switch TF32 off, and leave torch's settings as they found them."""

import os

import pytest
import torch
from support import ROOT, python

# Each case runs in a fork, since cuDNN's first state cannot be set again.
PROGRAM = """
import os, sys, torch
from torch import backends
from filtra_escnn import export
from filtra_escnn._tools.precision import full_precision

OPERATIONS = [(b, o) for b in ("cuda", "mkldnn") for o in ("conv", "rnn", "matmul")]
PARENTS = [(backend, "all") for backend in ("generic", "cuda", "mkldnn")]
get, put = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter


def older(read):
    try:
        return read()
    except RuntimeError:
        return "mixed"


def settings():
    reads = torch.get_float32_matmul_precision, lambda: backends.cudnn.allow_tf32
    return [get(*key) for key in PARENTS + OPERATIONS], list(map(older, reads))


def behaviour():
    seen = [settings()]
    for parent in PARENTS:
        for value in "ieee", "tf32", "none":
            put(*parent, value)
            seen.append(settings())
    return seen


def measure():
    with full_precision():
        with backends.cudnn.flags(enabled=False):
            assert {get(*key) for key in OPERATIONS} == {"ieee"}
        assert {get(*key) for key in OPERATIONS} == {"ieee"}
        assert torch.get_float32_matmul_precision() == "highest"


def show(start, tool):
    if not os.fork():
        exec(start)
        tool()
        print(behaviour(), flush=True)
        os._exit(0)
    assert os.wait()[1] == 0


for start in sys.argv[1:]:
    show(start, lambda: None)
    show(start, measure)
show("", lambda: None)
show("", lambda: export(torch.nn.ReLU(), torch.ones(2)))
"""
STARTS = [
    "",
    "backends.fp32_precision = 'tf32'",
    "backends.fp32_precision = 'bf16'; backends.cuda.matmul.fp32_precision = 'ieee'",
    "backends.cudnn.fp32_precision = 'tf32'; backends.cudnn.rnn.fp32_precision = 'ieee'",
    "backends.fp32_precision = backends.cudnn.conv.fp32_precision = 'tf32'",
    "backends.mkldnn.set_flags(_fp32_precision='bf16')",
    "backends.mkldnn.conv.fp32_precision = 'bf16'",
    "backends.cudnn.allow_tf32 = False; backends.cuda.matmul.allow_tf32 = True",
    "backends.cudnn.allow_tf32 = True; torch.set_float32_matmul_precision('medium')",
]


@pytest.mark.slow
@pytest.mark.skipif(
    not (hasattr(torch.backends, "fp32_precision") and hasattr(os, "fork")),
    reason="settings inherit from torch 2.9, and this test forks",
)
def test_the_settings_inherit_afterwards_as_they_did_before():
    lines = python("-c", PROGRAM, *STARTS, PYTHONPATH=str(ROOT)).splitlines()
    assert len(lines) == 2 * len(STARTS) + 2 and lines[0::2] == lines[1::2]
    assert len(set(lines)) == len(STARTS)
