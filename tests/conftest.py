import gc
import os
import socket

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

import filtra_escnn  # noqa: F401

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)
# Inductor would compile and load a probe for each instruction set that the processor reports.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")
gc.set_threshold(100_000)  # Imports and tracing make millions of objects that stay.
LONGEST = "test_install.py", "test_examples.py", "test_networks.py"


def pytest_collection_modifyitems(items):
    """The longest tests start first, so that neither worker is left to finish them alone."""
    items.sort(key=lambda item: item.path.name not in LONGEST)
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    np.random.seed(0)


@pytest.fixture(params=["escnn", "e2cnn"])
def host(request):
    from support import HOSTS

    return HOSTS[request.param]


@pytest.fixture
def torchrun(monkeypatch):
    """The arguments that run a module in two processes, which meet on the loopback address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    launcher = (
        f"torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    return ["-m", *launcher.split(), "-m", "gloo_worker"]
