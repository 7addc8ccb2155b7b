"""Two ways to take the CUDA kernels through Triton with CPU tensors."""

import contextlib
import dataclasses
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from fourier_reference import Case

from filtra_escnn._fourier.cuda import backend as cuda
from filtra_escnn._fourier.cuda import tiles

SHARED_BYTES = 48 * 1024  # With more, Triton leaves almost no L1 cache. Every card has this much.
PRODUCTS = "convolve", "correlate"
DTYPES = {
    "float32": torch.float32,
    "tf32": torch.float32,
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
}


@contextlib.contextmanager
def settings(precision, multiprocessors=132):
    from filtra_escnn._fourier.cuda import launch

    launch._launches.cache_clear()
    with (
        mock.patch.object(tiles, "multiprocessors", lambda device: multiprocessors),
        torch.backends.cudnn.flags(enabled=True, allow_tf32=precision == "tf32"),
    ):
        yield


def output_and_gradients(case: Case, precision):
    return case.solved_by(cuda.Cuda(), DTYPES[precision])


def compile_launches(case, precision, capability, only=None):
    """The kernels that the three operators would launch on such a card, compiled and not run."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime import JITFunction, driver

    card = mock.Mock()
    card.get_current_device.return_value = f"sm_{capability}"
    card.get_current_target.return_value = GPUTarget("cuda", capability, 32)
    compiled, run = [], JITFunction.run

    def compile_only(kernel, *arguments, warmup, **options):
        if only is None or kernel.__name__ in only:
            compiled.append(run(kernel, *arguments, warmup=True, **options))

    with (
        mock.patch.object(type(driver), "active", property(lambda _: card), create=True),
        mock.patch.object(JITFunction, "run", compile_only),
        settings(precision),
    ):
        output_and_gradients(case, precision)
    return compiled


def make_the_interpreter_faithful():
    """It holds bfloat16 as integers, ignores TF32, and in 3.6 cannot loop under a new numpy."""
    import triton.language as tl
    from triton.runtime import interpreter

    builder, handle = interpreter.InterpreterBuilder, interpreter.TensorHandle
    binary_op, cast, dot = builder.binary_op, builder.cast_impl, builder.create_dot

    def widened(value):
        if value.dtype.scalar != tl.bfloat16:
            return value
        return handle((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    def narrowed(value):
        bits = torch.from_numpy(np.array(value.data)).bfloat16().view(torch.uint16)
        return handle(bits.numpy(), tl.bfloat16)

    def truncated(value):
        return handle((value.data.view(np.int32) & -0x2000).view(np.float32), tl.float32)

    def faithful_binary_op(self, first, second, operation):
        result = binary_op(self, widened(first), widened(second), operation)
        return narrowed(result) if first.dtype.scalar == tl.bfloat16 else result

    def faithful_cast(self, value, dtype):
        return narrowed(value) if dtype.scalar == tl.bfloat16 else cast(self, widened(value), dtype)

    def faithful_dot(self, first, second, total, precision, *rest):
        convert = truncated if precision.name == "TF32" else widened
        return dot(self, convert(first), convert(second), total, precision, *rest)

    builder.binary_op, builder.cast_impl = faithful_binary_op, faithful_cast
    builder.create_dot = faithful_dot
    builder.create_fneg = lambda self, value: self.cast_impl(
        handle(-widened(value).data, widened(value).dtype), value.dtype
    )

    # Most of its time would go on checks whose results it drops, on copying each storage onto
    # itself, and on patching triton.language again for every call.
    options = interpreter.interpreter_builder.options
    interpreter.interpreter_builder.options = dataclasses.replace(options, sanitize_overflow=False)
    interpreter.GridExecutor._restore_args_dev = lambda *arguments: None
    interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    interpreter._patch_lang = lambda function: SimpleNamespace(restore=lambda: None)
    tl.tensor.__index__ = lambda self: self.handle.data.item()
