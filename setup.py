"""Builds the CPU kernel, once per instruction set. Without a compiler the install goes on."""

import platform
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError

SOURCES = Path("filtra_escnn/_native/csrc")
COMMON_FLAGS = ["-std=c++17", "-O3", "-g0", "-ffp-contract=fast", "-fvisibility=hidden", "-pthread"]
INSTRUCTION_SETS = {"portable": ["-DFILTRA_LANES=4"]}
if platform.machine() == "x86_64":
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
        self.parallel = None  # The libraries share the name of their one object file.

    def build_extensions(self) -> None:
        if self.can_share_torchs_threads():
            for extension in self.extensions:
                extension.extra_compile_args.append("-fopenmp")
                extension.extra_link_args.append("-fopenmp")
        super().build_extensions()

    def can_share_torchs_threads(self) -> bool:
        """Whether -fopenmp means libgomp, which torch uses on Linux. Two runtimes would compete."""
        if sys.platform != "linux":
            return False
        probe = Path(self.build_temp, "is_gcc.cpp")
        probe.parent.mkdir(parents=True, exist_ok=True)
        probe.write_text("#include <omp.h>\n#ifdef __clang__\n#error not libgomp\n#endif\n")
        try:
            self.compiler.compile([str(probe)], self.build_temp, extra_postargs=["-fopenmp"])
        except CCompilerError:
            return False
        return True


setup(
    ext_modules=[
        Extension(
            f"filtra_escnn._native.kernel_{name}",
            sources=[(SOURCES / "kernel.cpp").as_posix()],
            depends=sorted(header.as_posix() for header in SOURCES.glob("*.h")),
            extra_compile_args=COMMON_FLAGS + flags,
            extra_link_args=["-pthread"],
            language="c++",
            optional=True,
        )
        for name, flags in INSTRUCTION_SETS.items()
    ],
    cmdclass={"build_ext": BuildKernels, "bdist_wheel": AnyPythonWheel},
)
