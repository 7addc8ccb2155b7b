"""From LLVM's assembly language to machine code. Nothing else imports llvmlite."""

import functools
import os
import platform
import threading
from collections.abc import Callable
from typing import NamedTuple

import torch


class Target(NamedTuple):
    """What code is generated for. If it is `checked`, no access can leave its buffer."""

    name: str
    lanes: int  # The floats in a vector.
    registers: int
    without: str = ""  # The features of this processor that it leaves unused.
    checked: bool = False


AVX512, AVX2 = Target("avx512", 16, 32), Target("avx2", 8, 16, ",-avx512f")
SSE, NEON = Target("sse", 4, 16, ",-avx"), Target("neon", 4, 32)


def runnable_targets() -> list[Target]:
    """Widest first. Like torch's own kernels, they obey the variable ATEN_CPU_CAPABILITY."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return [NEON]
    capability = torch.backends.cpu.get_cpu_capability()
    return [AVX512, AVX2, SSE][{"AVX512": 0, "AVX2": 1}.get(capability, 2) :]


# One thread compiles at a time, and a fork waits for it, so that no child inherits half the work.
LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )


@functools.cache
def compiler_for(target: Target) -> Callable[[str, str], int]:
    """It takes a module's text and a function's name, and returns that function's address."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.check_jit_execution()
    triple, context = llvm.get_process_triple(), llvm.create_context()
    if not triple.startswith(("x86_64", "aarch64", "arm64")):
        raise RuntimeError(f"it is written for x86-64 and AArch64, and this is {triple}")
    features = llvm.get_host_cpu_features().flatten() + target.without
    machine = llvm.Target.from_triple(triple).create_target_machine(
        llvm.get_host_cpu_name(), features, opt=1 if target.checked else 2, jit=True
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("", context), machine)

    def compile_function(text: str, name: str) -> int:
        module = llvm.parse_assembly(text, context)
        module.verify()
        engine.add_module(module)
        engine.finalize_object()
        return engine.get_function_address(name)

    return compile_function
