"""A classifier of volumes over the cube's rotations. It sees one pose, and knows all 24."""

import torch
import torch.nn.functional as F
from escnn import gspaces, nn

import filtra_escnn

space = gspaces.octaOnR3()
voxels, features = space.type(space.trivial_repr), space.type(*[space.regular_repr] * 2)


def shapes(count):
    """Rods along z, and plates across it, in noise."""
    labels, volumes = torch.arange(count) % 2, 0.5 * torch.randn(count, 1, 8, 8, 8)
    volumes[labels == 0, :, :, 3:5, 3:5] += 1
    volumes[labels == 1, :, 3:5, 2:6, 2:6] += 1
    return voxels(volumes), labels


torch.manual_seed(0)
with filtra_escnn.use_basis("filtra-full"):
    model = nn.SequentialModule(
        nn.R3Conv(voxels, features, 3, padding=1),
        nn.InnerBatchNorm(features),
        nn.ReLU(features),
        nn.PointwiseAvgPool3D(features, 2),
        nn.R3Conv(features, space.type(*[space.trivial_repr] * 2), 4),
    )

optimiser = torch.optim.Adam(model.parameters(), lr=0.02)
for _ in range(40):
    x, labels = shapes(8)
    loss = F.cross_entropy(model(x).tensor.flatten(1), labels)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

x, labels = shapes(64)
lying = voxels(x.tensor.rot90(1, (2, 3)))
guesses = model.eval()(lying).tensor.flatten(1).argmax(dim=1)
print(f"accuracy on shapes that lie on their side: {(guesses == labels).float().mean():.2f}")
filtra_escnn.assert_equivariant(model, size=8)
