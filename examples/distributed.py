"""Data-parallel training: torchrun --standalone --nproc-per-node 2 examples/distributed.py"""

import torch
import torch.distributed as distributed
import torch.distributed.nn  # Imported after init_process_group, it would hold on to the group.
from escnn import gspaces, nn

import filtra_escnn

distributed.init_process_group("gloo")
space = gspaces.rot2dOnR2(8)
image = space.type(space.trivial_repr)
mixed = space.type(space.regular_repr, space.trivial_repr, space.irrep(1))
with filtra_escnn.use_basis("filtra"):
    model = nn.SequentialModule(nn.R2Conv(image, mixed, 3), nn.R2Conv(mixed, image, 3))
parallel = torch.nn.parallel.DistributedDataParallel(model)

torch.manual_seed(distributed.get_rank())  # Each process has its own images.
optimiser = torch.optim.Adam(parallel.parameters(), lr=0.05)
for _ in range(60):
    x = torch.randn(8, 1, 12, 12)
    blurred = torch.nn.functional.avg_pool2d(x, 5, stride=1)
    loss = (parallel(image(x)).tensor - blurred).square().mean() / blurred.square().mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
if distributed.get_rank() == 0:
    print(f"squared error: 1.000 before, {loss.item():.3f} after")
del parallel  # While anything holds the group, its threads run on and can abort Python's exit.
distributed.destroy_process_group()
