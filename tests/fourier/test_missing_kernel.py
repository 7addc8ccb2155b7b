"""An install whose C++ did not compile."""

import importlib.util
import os
import subprocess
import sys
import warnings

import pytest
import torch
from fourier_reference import Case, why_dense
from support import ESCNN, ROOT

import filtra_escnn
from filtra_escnn._fourier.cpu import backend as cpu
from filtra_escnn._native import native

NARROW, WIDE = Case(), Case(order=8, in_orbits=32, out_orbits=48, batch=8, size=(14, 14))


@pytest.fixture
def install_without_kernel(monkeypatch, tmp_path):
    """Imports native.py anew on some machine, in a folder where no library loads."""

    def install(platform="linux", processor="AVX2", architecture="x86_64"):
        for name in "portable", "neon":
            (tmp_path / f"kernel_{name}.abi3.so").write_text("for another machine")
        spec = importlib.util.find_spec(native.__name__)
        module = importlib.util.module_from_spec(spec)
        module.__file__ = str(tmp_path / "native.py")
        with monkeypatch.context() as machine:
            machine.setattr(sys, "platform", platform)
            machine.setattr("platform.machine", lambda: architecture)
            machine.setattr(torch.backends.cpu, "get_cpu_capability", lambda: processor)
            spec.loader.exec_module(module)
        monkeypatch.setattr(cpu, "native", module)

    return install


def reason_for(case):
    return why_dense(case.x, case.plan, case.stride, case.padding)


def warnings_of(function, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*arguments)
    return [str(w.message) for w in caught if "kernel" in str(w.message)]


@pytest.mark.parametrize("machine", [(), ("darwin", "DEFAULT", "arm64")])
def test_it_is_said_once_where_the_kernel_would_have_run(install_without_kernel, tmp_path, machine):
    install_without_kernel(*machine)
    assert warnings_of(reason_for, NARROW) == []
    (message,) = warnings_of(reason_for, WIDE)
    assert f"{tmp_path} is not built" in message and "GCC or Clang" in message
    assert warnings_of(reason_for, WIDE) == []
    assert reason_for(WIDE) in message


def test_it_is_said_under_compile_without_breaking_the_graph(install_without_kernel):
    install_without_kernel()
    torch.compiler.reset()

    @torch.compile(fullgraph=True, backend="eager")
    def negate_if_dense(x):
        return -x if why_dense(x, WIDE.plan, (1, 1), (1, 1)) else x

    assert len(warnings_of(negate_if_dense, WIDE.x)) == 1
    assert torch.equal(negate_if_dense(WIDE.x), -WIDE.x)


@pytest.mark.parametrize(
    "platform, processor, reason",
    [("win32", "AVX2", "does not support Windows"), ("darwin", "DEFAULT", "not built")],
)
def test_nothing_is_said_where_no_compiler_would_help(
    install_without_kernel, platform, processor, reason
):
    install_without_kernel(platform, processor)
    assert warnings_of(reason_for, WIDE) == []
    assert reason in reason_for(WIDE)


def test_asking_for_the_kernel_is_refused(install_without_kernel):
    install_without_kernel()
    with pytest.raises(ValueError, match="not built"):
        NARROW.fourier(*NARROW.operands)


def test_which_algorithm_refuses_as_the_call_would(monkeypatch):
    fields = ESCNN.regular(ESCNN.space("C4"), 1)
    layer = filtra_escnn.R2Conv(fields, fields, 3, algorithm="fourier")
    monkeypatch.setattr(native, "INSTRUCTION_SET", None)
    with pytest.raises(ValueError, match="not built.*use algorithm='auto'"):
        filtra_escnn.which_algorithm(layer, torch.ones(1, 4, 5, 5))


def test_the_build_succeeds_without_a_compiler(tmp_path):
    pytest.importorskip("setuptools", minversion="77")
    missing = str(tmp_path / "no-compiler")
    build = subprocess.run(
        [sys.executable, "setup.py", "build_ext", "-b", tmp_path / "lib", "-t", tmp_path / "temp"],
        cwd=ROOT,
        env={**os.environ, "CC": missing, "CXX": missing},
        capture_output=True,
        text=True,
    )
    assert build.returncode == 0, build.stderr
    assert f'kernel_{native.NARROWEST}" failed' in build.stderr
