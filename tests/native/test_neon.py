"""The NEON library, as setup.py builds it for Arm, under qemu and against float64."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from emulated import Emulated
from fourier_layers import check_every_plan
from fourier_reference import Case
from support import ESCNN, python
from test_kernel_dimensions import check, plan_of

from filtra_escnn._native import native

COMPILER, EMULATOR = "aarch64-linux-gnu-g++", "qemu-aarch64"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (shutil.which(COMPILER) and shutil.which(EMULATOR) or "CI" in os.environ),
        reason="needs Debian's g++-aarch64-linux-gnu and qemu-user",
    ),
]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("neon")
    tools = {"CC": COMPILER, "CXX": COMPILER, "CFLAGS": "", "CXXFLAGS": ""}
    tools |= dict.fromkeys(["LDSHARED", "LDCXXSHARED"], f"{COMPILER} -shared")
    build = "setup.py", "build_ext", "-b", folder, "-t", folder / "temp"
    python(*build, fresh=True, **tools, _PYTHON_HOST_PLATFORM="linux-aarch64")
    (library,) = folder.rglob("*.so")
    assert library.name == native.library_path("neon").name
    source = Path(__file__).with_name("emulated.cpp")
    subprocess.run([COMPILER, "-fopenmp", source, "-o", folder / "driver"], check=True)
    return folder / "driver", library


@pytest.fixture
def neon(built, monkeypatch):
    command = EMULATOR, "-cpu", "cortex-a53", "-L", "/usr/aarch64-linux-gnu", *built
    monkeypatch.setattr(native, "threads_for", lambda values: 2)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Emulated(process, monkeypatch)
    assert process.returncode == 0


def test_the_three_passes_with_tiles_of_every_height(neon):
    last = dict.fromkeys(["x_format", "grad_format"], torch.channels_last)
    for fields in range(1, 10):
        formats = last if fields % 2 else {}
        Case(in_orbits=10 - fields, out_orbits=fields, size=(3, 2 + fields), **formats).check()
    Case(order=8, out_orbits=9, kernel_size=5, size=(9, 14), stride=(2, 2)).check()
    Case(in_orbits=19, out_orbits=11, size=(3, 3), padding=(0, 0), batch=1).check()
    assert neon.called >= {"pack", "forward", "input_gradient", "weight_gradient"}


@pytest.mark.parametrize("group, basis", [("C8", "harmonic"), ("D8", "filtra-smooth")])
def test_every_plan_of_mixed_fields(neon, group, basis):
    layer = ESCNN.layer(group, basis, algorithm="fourier")
    check_every_plan(layer, torch.randn(2, layer.in_type.size, 6, 7))
    assert "weight_gradient" in neon.called


def test_a_volume(neon):
    check(plan_of(3, 3), 2, (4, 5, 6), stride=(2, 1, 1), threads=2)
    assert "input_gradient" in neon.called


@pytest.mark.parametrize(
    "function, products",
    [("multiply<3>", 4 * 24), ("multiply_transposed<3>", 8 * 24), ("correlate<8>", 24)],
)
def test_a_full_tile_stays_in_its_24_registers(built, function, products):
    command = "aarch64-linux-gnu-objdump", "--disassemble", "--demangle", built[1]
    listing = subprocess.check_output(command, text=True)
    (code,) = (part for part in listing.split("\n\n") if function + "(" in part.split("\n")[0])
    unbranched = re.split(r"\t(?:b|b\.\w+|cbn?z)\t", code)
    loop = max(unbranched, key=lambda part: part.count("fmla"))
    assert loop.count("fmla") == products and not re.search(r"fmla.*\[sp.*fmla", loop, re.DOTALL)
    assert len(set(re.findall(r"fmla\t(v\d+)", loop))) == 24
