import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed.nn  # Imported after init_process_group, it would hold on to the group.
from support import HOSTS, python, relative_gap, run

import filtra_escnn


def train(rank=None):
    """Three steps on a batch of 8, or on one rank's half of it. Returns each model's outputs."""
    outputs = []
    for host in HOSTS.values():
        torch.manual_seed(rank or 0)  # DDP has to bring rank 1's weights into line.
        mixed = host.mixed()
        wide = host.regular(mixed.gspace, 32)
        with filtra_escnn.use_basis("filtra"):
            ends = (mixed, mixed), (mixed, wide), (wide, wide)
            model = host.nn.SequentialModule(*(host.nn.R2Conv(a, b, 3, 1) for a, b in ends))
        x = torch.randn(8, mixed.size, 7, 7, generator=torch.Generator().manual_seed(1))
        trained = model if rank is None else torch.nn.parallel.DistributedDataParallel(model)
        share = host.nn.GeometricTensor(x if rank is None else x[rank::2], mixed)
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            optimiser.zero_grad()
            trained(share).tensor.square().mean().backward()
            optimiser.step()
        outputs.append(run(model, x).detach())
    return torch.stack(outputs)


@pytest.mark.slow
def test_two_processes_match_one(tmp_path):
    def worker(rank):
        python(
            *("-m", "gloo_worker", "hosts.test_distributed"),
            RANK=str(rank),
            FOLDER=str(tmp_path),
            PYTHONHASHSEED=str(rank + 1),
            GLOO_SOCKET_IFNAME=socket.if_indextoname(1),
        )
        return torch.load(tmp_path / f"{rank}.pt")

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(worker, range(2))
    assert torch.equal(first, second)
    assert relative_gap(first, train()) < 1e-5


if __name__ == "__main__":
    rank, folder = int(os.environ["RANK"]), os.environ["FOLDER"]
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)
    torch.save(train(rank), f"{folder}/{rank}.pt")
    torch.distributed.destroy_process_group()
