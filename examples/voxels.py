"""A classifier of volumes over the cube's rotations. It sees one pose, and knows all 24."""

import torch
import torch.nn.functional as F
from escnn import gspaces

import filtra_escnn
from filtra_escnn import models


def shapes(count):
    """Rods along z, and plates across it, in noise."""
    labels, volumes = torch.arange(count) % 2, 0.5 * torch.randn(count, 1, 8, 8, 8)
    volumes[labels == 0, :, :, 3:5, 3:5] += 1
    volumes[labels == 1, :, 3:5, 2:6, 2:6] += 1
    return volumes, labels


torch.manual_seed(0)
model = models.resnet(gspaces.octaOnR3(), 1, 2, depth=10, width=0.125, small_images=True)

optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(40):
    volumes, labels = shapes(8)
    optimiser.zero_grad()
    F.cross_entropy(model(volumes), labels).backward()
    optimiser.step()

volumes, labels = shapes(64)
guesses = model.eval()(volumes.rot90(1, (2, 3))).argmax(dim=1)
print(f"accuracy on shapes that lie on their side: {(guesses == labels).float().mean():.2f}")
filtra_escnn.assert_equivariant(model, size=8)
