"""Switching off TF32, whose rounding on a GPU is larger than the errors that the tools look for."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from .._torch import cudnn_flags_without_tf32, fp32_precision, set_fp32_precision

# From torch 2.9, a setting of "none" inherits from those before it, and reads as they do.
INHERITING = (
    *((backend, "all") for backend in ("generic", "cuda", "mkldnn")),
    *(("mkldnn", operation) for operation in ("conv", "rnn", "matmul")),
    ("cuda", "matmul"),
)
# These may be in a state that no call can bring back, so they are set only if they do not inherit.
CUDNN = ("cuda", "conv"), ("cuda", "rnn")

# The settings are the process's, so the first user switches them and the last one restores them.
_lock, _restore, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def full_precision() -> Iterator[None]:
    global _users
    with _lock:
        if not _users:
            _restore.enter_context(_switched())
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _restore.close()


@contextmanager
def _switched() -> Iterator[None]:
    with ExitStack() as undo:

        def switch(setting: tuple[str, str], precision: str) -> None:
            undo.callback(set_fp32_precision, *setting, fp32_precision(*setting))
            set_fp32_precision(*setting, precision)

        if hasattr(torch.backends, "fp32_precision"):
            for setting in INHERITING:
                switch(setting, "none")
            set_fp32_precision("generic", "all", "ieee")
            for setting in CUDNN:
                if fp32_precision(*setting) != "ieee":
                    switch(setting, "ieee")
            undo.enter_context(cudnn_flags_without_tf32())
        else:
            cudnn = torch.backends.cudnn
            undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        yield
