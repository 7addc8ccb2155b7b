"""Builds the CPU kernel, once per instruction set. Without a compiler the install goes on."""

import platform
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError

SOURCES = Path("filtra_escnn/_fourier/csrc")
COMMON_FLAGS = ["-std=c++17", "-O3", "-g0", "-ffp-contract=fast", "-fvisibility=hidden", "-pthread"]
INSTRUCTION_SETS = {"portable": ["-DFILTRA_LANES=4"]}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS["avx2"] = ["-DFILTRA_LANES=8", "-mavx2", "-mfma"]
    INSTRUCTION_SETS["avx512"] = ["-DFILTRA_LANES=16", "-mavx512f", "-mfma"]


class BuildKernels(build_ext):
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
            f"filtra_escnn._fourier.kernel_{name}",
            sources=[(SOURCES / "kernel.cpp").as_posix()],
            depends=sorted(header.as_posix() for header in SOURCES.glob("*.h")),
            extra_compile_args=COMMON_FLAGS + flags,
            extra_link_args=["-pthread"],
            language="c++",
            optional=True,
            py_limited_api=True,
        )
        for name, flags in INSTRUCTION_SETS.items()
    ],
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
