import contextlib

import pytest
import torch
from networks import graphs_on_the_cpu

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request):
    """On the CPU a test is a rehearsal: it keeps the test itself working where there is no GPU."""
    return torch.device(request.param)


@pytest.fixture(params=[pytest.param("cuda", marks=NEEDS_GPU)])
def cuda(request):
    return torch.device(request.param)


@pytest.fixture
def graphs(device):
    """Lets a test capture CUDA graphs, which the CPU acts out."""
    with graphs_on_the_cpu() if device.type == "cpu" else contextlib.nullcontext():
        yield


@pytest.fixture(autouse=True)
def full_float32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture
def never_waiting():
    """A context in which waiting for the card raises."""

    @contextlib.contextmanager
    def context():
        one = torch.ones((), device="cuda")
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
            with pytest.raises(RuntimeError, match="synchroniz"):
                one.item()
        finally:
            torch.cuda.set_sync_debug_mode("default")

    return context
