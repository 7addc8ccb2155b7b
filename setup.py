"""Builds the CPU kernel, once per instruction set. Without a compiler the install goes on."""

import copy
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

SOURCES = Path("filtra_escnn/_native/csrc")
COMMON_FLAGS = ["-std=c++17", "-O3", "-g0", "-ffp-contract=fast", "-fvisibility=hidden"]
# On a Mac, torch runs only the Arm half of a universal Python.
IS_ARM = sysconfig.get_platform().endswith(("aarch64", "arm64", "universal2"))
INSTRUCTION_SETS = {"neon" if IS_ARM else "portable": ["-DFILTRA_LANES=4"]}
if sysconfig.get_platform().endswith("x86_64"):
    INSTRUCTION_SETS["avx2"] = ["-DFILTRA_LANES=8", "-mavx2", "-mfma"]
    INSTRUCTION_SETS["avx512"] = ["-DFILTRA_LANES=16", "-mavx512f", "-mfma"]
if sys.platform == "win32":  # The C++ is in GCC's dialect, and exports its functions GCC's way.
    INSTRUCTION_SETS.clear()


class AnyPythonWheel(bdist_wheel):
    """The kernels use nothing of Python's, so one wheel serves every build, free-threaded too."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


class BuildKernels(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        """The name that native.py opens, whichever Python builds it."""
        return f"{Path(*fullname.split('.'))}.abi3.so"

    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or True

    def build_extension(self, extension: Extension) -> None:
        own = copy.copy(self)  # The libraries share the name of their one object file.
        own.build_temp = str(Path(self.build_temp, extension.name))
        build_ext.build_extension(own, extension)


setup(
    ext_modules=[
        Extension(
            f"filtra_escnn._native.kernel_{name}",
            sources=[(SOURCES / "kernel.cpp").as_posix()],
            depends=sorted(header.as_posix() for header in SOURCES.glob("*.h")),
            extra_compile_args=COMMON_FLAGS + flags,
            language="c++",
            optional=True,
        )
        for name, flags in INSTRUCTION_SETS.items()
    ],
    cmdclass={"build_ext": BuildKernels, "bdist_wheel": AnyPythonWheel},
)
