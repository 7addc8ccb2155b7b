"""The documented install lines, tried outside the checkout. These tests need a package index."""

import os
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import distribution, distributions
from pathlib import Path

import pytest
from support import ROOT

CHECK = """
import sys, torch, {}, {}
from escnn import gspaces, nn
assert filtra_escnn.__file__.startswith(sys.prefix) and escnn.__file__.startswith(sys.prefix)
space = gspaces.rot2dOnR2(8)
fields = nn.FieldType(space, [space.regular_repr] * 32)
layer, x = nn.R2Conv(fields, fields, 3, basis="filtra"), torch.randn(8, 256, 14, 14)
torch.testing.assert_close(layer(fields(x)).tensor, layer.export()(x), atol=1e-4, rtol=0)
print(*filtra_escnn.which_algorithm(layer, x))
space = gspaces.rot3dOnR3()
fields = nn.FieldType(space, [space.irrep(0), space.irrep(1)])
assert nn.R3Conv(fields, fields, 3)(fields(torch.randn(1, 4, 3, 3, 3))).tensor.any()
"""
READS_A_COMPRESSED_TIFF = """
import PIL.Image, tifffile
PIL.Image.new("L", (5, 4), 7).save("grey.tif", compression="tiff_lzw")
assert tifffile.imread("grey.tif").sum() == 140
"""
FILES = "pyproject.toml", "requirements.txt", "README.md", "LICENSE"
NO_COMPILER = {"CC": "no-such-compiler", "CXX": "no-such-compiler"}


def call(*command, cwd, **environment):
    environment = {**os.environ, "PYTHONPATH": "", **environment}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A repository of the files that the package is built from."""
    folder = tmp_path / "source"
    ignored = shutil.ignore_patterns("__pycache__", "build", "*.egg-info")
    for name in "filtra_escnn", "stand_ins":
        shutil.copytree(ROOT / name, folder / name, ignore=ignored)
    for name in FILES:
        shutil.copy(ROOT / name, folder)
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in ["init"], ["add", "."], [*author, "commit", "-m", "Add the source"]:
        call("git", *command, cwd=folder)
    return folder


def site_packages(folder):
    return Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))


@pytest.fixture
def venv(tmp_path):
    """The Python of a new environment that has only pip and torch, linked in to save time."""
    folder = tmp_path / "venv"
    call(sys.executable, "-m", "venv", "--without-pip", folder, cwd=tmp_path)
    packages = site_packages(folder)
    for name in "pip", "torch", "sympy":
        installed = distribution(name)
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            (packages / top).symlink_to(installed.locate_file(top))
    return folder / "bin" / "python"


def install(python, *arguments, cwd, **environment):
    """Runs pip, and returns the name and version of everything that is installed afterwards."""
    call(python, "-m", "pip", "install", "--no-compile", *arguments, cwd=cwd, **environment)
    found = distributions(path=[str(site_packages(python.parent.parent))])
    return {entry.name.replace("_", "-"): entry.version for entry in found}


def algorithm(python, imports=("filtra_escnn", "escnn")):
    return call(python, "-c", CHECK.format(*imports), cwd=python.parent).split()[0]


@pytest.mark.slow
def test_the_requirements_and_then_a_wheel_and_other_packages(source, venv, tmp_path):
    installed = install(venv, "-r", "requirements.txt", cwd=source, **NO_COMPILER)
    assert installed["torch"] == distribution("torch").version
    assert int(installed["numpy"].split(".")[0]) >= 2
    assert algorithm(venv) == "fourier"
    call(venv, "-c", READS_A_COMPRESSED_TIFF, cwd=tmp_path)

    # `build` makes the wheel from the sdist.
    call(sys.executable, "-m", "build", "--outdir", tmp_path, cwd=source, **NO_COMPILER)
    (wheel,) = tmp_path.glob("*-py3-none-any.whl")
    call(venv, "-m", "pip", "uninstall", "--yes", "filtra-escnn", cwd=tmp_path)
    assert install(venv, wheel, "onnx", "scikit-image", cwd=tmp_path).items() > installed.items()
    call(venv, "-m", "pip", "check", cwd=tmp_path)
    assert algorithm(venv, imports=("escnn", "filtra_escnn")) == "fourier"
    assert "compare" in call(venv.with_name("filtra"), "--help", cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="the real lie-learn needs numpy 1")
def test_a_git_url_with_the_real_lie_learn(source, venv, tmp_path):
    url = f"filtra-escnn[escnn-deps] @ git+file://localhost{source}"
    installed = install(venv, url, cwd=tmp_path, **NO_COMPILER)
    assert "escnn" not in installed and installed["numpy"].startswith("1.")
    assert "tifffile" not in installed
    install(venv, "--no-deps", "escnn", cwd=tmp_path)
    assert algorithm(venv) == "fourier"


def test_a_plain_install_leaves_the_hosts_and_numpy_alone():
    required = [r for r in distribution("filtra-escnn").requires if "extra ==" not in r]
    assert not [r for r in required if r.startswith(("escnn", "e2cnn", "lie", "py3nj"))]
    assert [r for r in required if r.startswith("numpy")] == ["numpy>=1.23"]


@pytest.mark.parametrize("target", ["demo", "benchmark", "test-windows", "test-arm", "gpu-deps"])
def test_the_recipes_that_no_test_runs_are_valid_shell(target):
    recipe = subprocess.run(
        ["make", "-n", target], cwd=ROOT, check=True, capture_output=True
    ).stdout
    subprocess.run(["bash", "-n"], input=recipe, check=True)
