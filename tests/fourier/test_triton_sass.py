"""Faults that depend on Triton's version. `make test-all` runs this file under the oldest one."""

import re

import pytest
import sass
import torch
from fourier_reference import Case, chosen
from support import ROOT
from triton_without_a_card import PRODUCTS, SHARED_BYTES, compile_launches

from filtra_escnn._fourier.cuda import backend as cuda

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")]
needs_triton = pytest.mark.skipif(not cuda.HAS_TRITON, reason="Triton is not installed")


def products(order, precision, capability, orbits=64, only=PRODUCTS):
    """With no bias, the output and the input's gradient share one kernel."""
    case = Case(order, orbits, orbits, has_bias=False)
    return compile_launches(case, precision, capability, only)[1:]


@needs_triton
@pytest.mark.parametrize("order, precision", [(4, "bfloat16"), (8, "bfloat16"), (8, "tf32")])
def test_on_hopper_the_left_operand_stays_in_registers_and_is_not_overwritten(order, precision):
    for kernel in products(order, precision, 90):
        program = sass.parse(sass.disassemble(kernel.asm["cubin"]))
        assert any(map(sass.left_operand, program)), "no product reads registers"
        assert sass.races(program) == [], kernel.name
        assert kernel.metadata.shared <= SHARED_BYTES  # The right operand's stages fill that.


@needs_triton
@pytest.mark.parametrize("precision, orbits", [("float32", 64), ("tf32", 5)])
def test_the_largest_tiles_fit_on_blackwell(precision, orbits):
    (kernel,) = products(8, precision, 100, orbits, only=["convolve"])
    assert kernel.metadata.shared <= 227 * 1024
    assert kernel.metadata.tmem_size <= 512  # Columns of tensor memory.


def test_make_test_installs_the_oldest_triton_that_is_accepted():
    assert "triton=={}.{}.0;".format(*cuda.OLDEST_TRITON) in (ROOT / "Makefile").read_text()


@needs_triton
def test_an_older_triton_is_refused(monkeypatch):
    from triton import __version__

    assert __version__.startswith("{}.{}.".format(*cuda.TRITON_VERSION))
    problem = chosen(torch.ones(1, 4, 3, 3)).problem
    assert cuda.Cuda().refusal(problem) is None
    monkeypatch.setattr(cuda, "TRITON_VERSION", (3, 5))
    assert re.search("Triton 3.6 or later.* is Triton 3.5", cuda.Cuda().refusal(problem))


PRODUCT = "HGMMA.64x64x16.F32.BF16 R24, R{}, gdesc[UR12], R24"
FIRST, SECOND = (PRODUCT.format(register) + ", gsb0" for register in (152, 160))
WAIT = "WARPGROUP.DEPBAR.LE gsb0, 0x{}"


@pytest.mark.parametrize(
    "loop, is_a_race",
    [
        (["MOV R155, R1", FIRST], True),
        (["MOV R155, R1", FIRST, WAIT.format(0)], False),
        (["MOV R155, R1", FIRST, WAIT.format(1)], True),
        (["MOV R155, R1", FIRST, SECOND, WAIT.format(1)], False),
        (["MOV R155, R1", FIRST, "@P1 BRA `(.L_x_0)", WAIT.format(0)], True),
        ([PRODUCT.format(152), WAIT.format(0), "MOV R152, R1"], True),
        ([FIRST, "MOV R156, R152", "STS [R1], R152", "ISETP.GT.AND P0, PT, R152, R1, PT"], False),
        ([FIRST, "LDSM.16.M88.4 R149, [R1]"], True),
        ([FIRST, "IMAD.WIDE.U32 R151, R1, R2, R4"], True),
        ([FIRST, "SHFL.IDX PT, R153, R1, RZ, 0x1f"], True),
    ],
)
def test_the_reader_on_small_loops(loop, is_a_race):
    lines = [*loop, "@P0 BRA `(.L_x_0)", "EXIT"]
    text = ".L_x_0:\n" + "".join(f"  /*01a0*/  {line} ;\n" for line in lines)
    assert bool(sass.races(sass.parse(text))) == is_a_race
