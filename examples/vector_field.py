"""Vector field → vector field: learn one step of a flow that carries itself along, (v·∇)v."""

import torch
import torch.nn.functional as F
from escnn import gspaces, nn

import filtra_escnn


def advection(v):
    d_row, d_x = torch.gradient(v, dim=(2, 3))
    return v[:, :1] * d_x - v[:, 1:] * d_row  # y grows upwards, against the rows.


torch.manual_seed(0)
space = gspaces.rot2dOnR2(8)
vectors = space.type(space.irrep(1))
hidden = nn.FieldType(space, [space.regular_repr] * 8)
model = nn.SequentialModule(
    nn.R2Conv(vectors, hidden, 3, basis="filtra-full"),
    nn.ELU(hidden),
    nn.R2Conv(hidden, vectors, 1, basis="filtra-full"),
)

optimiser = torch.optim.Adam(model.parameters(), lr=0.03)
for _ in range(300):
    v = F.interpolate(torch.randn(8, 2, 5, 5), size=13, mode="bicubic")
    target = advection(v)[:, :, 1:-1, 1:-1]
    loss = F.mse_loss(model(vectors(v)).tensor, target) / target.square().mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
print(f"squared error: 1.000 before, {loss.item():.3f} after")
print(filtra_escnn.equivariance_error(model))
