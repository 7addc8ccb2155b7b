"""The README's install line, from outside the checkout. These tests need a package index."""

import os
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import distribution
from pathlib import Path

import pytest
from support import ROOT

CHECK = """
import sys, numpy, torch, filtra_escnn
from escnn import gspaces, nn
import escnn
assert filtra_escnn.__file__.startswith(sys.prefix) and escnn.__file__.startswith(sys.prefix)
space = gspaces.rot2dOnR2(8)
fields = nn.FieldType(space, [space.regular_repr] * 32)
layer, x = nn.R2Conv(fields, fields, 3, basis="filtra"), torch.randn(8, 256, 14, 14)
torch.testing.assert_close(layer(fields(x)).tensor, layer.export()(x), atol=1e-4, rtol=0)
print(*filtra_escnn.which_algorithm(layer, x))
"""


def call(*command, cwd, **environment):
    environment = {**os.environ, "PYTHONPATH": "", **environment}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A repository of the files that the package is built from."""
    folder = tmp_path / "source"
    ignored = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "filtra_escnn", folder / "filtra_escnn", ignore=ignored)
    for name in "pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE":
        shutil.copy(ROOT / name, folder)
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in ["init"], ["add", "."], [*author, "commit", "-m", "Add the source"]:
        call("git", *command, cwd=folder)
    return folder


@pytest.fixture
def venv(tmp_path):
    """The Python of a new environment that has only torch and its needs, linked in to save time."""
    folder = tmp_path / "venv"
    call(sys.executable, "-m", "venv", folder, cwd=tmp_path)
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    for name in "torch", "sympy":
        installed = distribution(name)
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            (packages / top).symlink_to(installed.locate_file(top))
    return folder / "bin" / "python"


def install(python, requirement, cwd, **environment):
    pip = python, "-m", "pip", "install", "--no-compile"
    call(*pip, requirement, cwd=cwd, **environment)
    assert "escnn==" not in call(python, "-m", "pip", "freeze", cwd=cwd).replace("filtra-escnn", "")
    call(*pip, "--no-deps", "escnn", cwd=cwd)


def test_a_wheel_made_from_the_source_archive(source, venv, tmp_path):
    call(sys.executable, "-m", "build", "--outdir", tmp_path, cwd=source)
    (wheel,) = tmp_path.glob("*.whl")
    install(venv, f"{wheel}[escnn-deps]", tmp_path)
    assert call(venv, "-c", CHECK, cwd=tmp_path).startswith("fourier")
    assert "compare" in call(venv.with_name("filtra"), "--help", cwd=tmp_path)


def test_a_git_url_with_no_compiler(source, venv, tmp_path):
    url = f"filtra-escnn[escnn-deps] @ git+file://localhost{source}"
    install(venv, url, tmp_path, CC="no-such-compiler", CXX="no-such-compiler")
    assert call(venv, "-c", CHECK, cwd=tmp_path).startswith("dense")


def test_a_plain_install_leaves_the_hosts_and_numpy_alone():
    required = [r for r in distribution("filtra-escnn").requires if "extra ==" not in r]
    assert not [r for r in required if r.startswith(("escnn", "e2cnn", "lie"))]
    assert [r for r in required if r.startswith("numpy")] == ["numpy>=1.23"]
