"""What LLVM makes of the products for AArch64. `make test-arm` runs that code."""

import re

import llvmlite.binding as llvm
import pytest

from filtra_escnn._fourier.cpu.multiply import correlate, multiply
from filtra_escnn._jit import kernel
from filtra_escnn._jit.compiler import NEON


def listing(function, monkeypatch, **constants):
    texts = []
    monkeypatch.setattr(kernel, "compiler_for", lambda _: lambda text, name: texts.append(text))
    monkeypatch.setattr(function, "_addresses", {})
    function.compile(NEON, **constants)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        target = llvm.Target.from_triple("aarch64-unknown-linux-gnu")
    except RuntimeError:
        pytest.skip("this build of llvmlite has no AArch64")
    machine = target.create_target_machine("neoverse-n1", opt=2, jit=True)
    return machine.emit_assembly(llvm.parse_assembly(texts[-1]))


@pytest.mark.parametrize(
    "function, constants",
    [
        (multiply, {"vectors": 3, "adjoint": False}),
        (multiply, {"vectors": 3, "adjoint": True}),
        (correlate, {}),
    ],
    ids=["multiply", "its adjoint", "correlate"],
)
def test_a_full_tile_stays_in_its_24_registers(function, constants, monkeypatch):
    code = listing(function, monkeypatch, **constants)
    unbranched = re.split(r"\t(?:b|b\.\w+|[ct]bn?z)\t|^\.LBB", code, flags=re.MULTILINE)
    loop = max(unbranched, key=lambda part: part.count("fmla"))
    assert loop.count("fmla") == len(set(re.findall(r"fmla\t(v\d+)", loop))) == 24
    assert not re.search(r"\tst[rp]|\t(ld[rp]\tq.*\[sp|mov\tv)", loop), loop
