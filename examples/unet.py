"""Train a U-Net to remove noise from small patches, and then run it on a large image in tiles."""

import torch
import torch.nn.functional as F
from escnn import gspaces

import filtra_escnn
from filtra_escnn import models


def blobs(count, height, width):
    """Smooth images, and the same with noise."""
    coarse = torch.randn(count, 1, height // 6, width // 6)
    clean = F.interpolate(coarse, size=(height, width), mode="bicubic")
    return clean, clean + 0.5 * torch.randn_like(clean)


torch.manual_seed(0)
model = models.unet(gspaces.flipRot2dOnR2(4), 1, 1, width=0.5, levels=3)

optimiser = torch.optim.Adam(model.parameters(), lr=0.03)
for _ in range(40):
    clean, noisy = blobs(4, 36, 36)
    optimiser.zero_grad()
    F.mse_loss(model(noisy), clean).backward()
    optimiser.step()
filtra_escnn.assert_equivariant(model, size=(24, 31))

clean, noisy = blobs(1, 750, 1001)
tiled = model.eval().tiled(noisy, 256)
print(f"squared error: 0.250 before, {F.mse_loss(tiled, clean):.3f} after")
with torch.no_grad():
    gap = (tiled - model(noisy)).abs().max()
print(f"with a margin of {model.margin}, the tiles differ from the whole image by {gap:.0e}")
