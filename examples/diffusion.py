"""A D4 diffusion U-Net with a time embedding, trained to find the noise in images of blobs."""

import torch
import torch.nn.functional as F
from escnn import gspaces, nn

import filtra_escnn
import filtra_escnn.nn as fnn

SIDE, EMBEDDING = 12, 16


class Block(torch.nn.Module):
    """A residual block, in which the time sets a scale and a shift for each field."""

    def __init__(self, fields):
        super().__init__()
        self.time = torch.nn.Linear(EMBEDDING, 2 * len(fields))
        self.norm, self.film = fnn.GroupNorm(fields, 2), fnn.Modulation(fields)
        self.body = nn.SequentialModule(
            fnn.Pointwise(fields, torch.nn.SiLU()), nn.R2Conv(fields, fields, 3, padding=1)
        )

    def forward(self, x, time):
        scale, shift = self.time(time).chunk(2, 1)
        return x + self.body(self.film(self.norm(x), 1 + scale, shift))


class UNet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        space = gspaces.flipRot2dOnR2(4)
        self.image = space.type(space.trivial_repr)
        fine, coarse = (nn.FieldType(space, [space.regular_repr] * count) for count in (2, 4))
        # No rotation changes the time, so its embedding is plain torch.
        self.embed = torch.nn.Sequential(torch.nn.Linear(EMBEDDING, EMBEDDING), torch.nn.SiLU())
        self.enter = nn.R2Conv(self.image, fine, 3, padding=1)
        self.first, self.middle, self.last = Block(fine), Block(coarse), Block(fine)
        self.down = nn.R2Conv(fine, coarse, 4, padding=1, stride=2)
        self.attend = nn.SequentialModule(
            fnn.LayerNorm(coarse), fnn.SelfAttention(coarse, 2), fnn.Modulation(coarse, 0.1)
        )
        self.up = nn.R2ConvTransposed(coarse, fine, 4, padding=1, stride=2)
        self.leave = nn.R2Conv(fine, self.image, 3, padding=1)

    def forward(self, images, times):
        angles = times * torch.arange(1, EMBEDDING // 2 + 1, device=times.device)
        time = self.embed(torch.cat([angles.cos(), angles.sin()], 1))
        skip = self.first(self.enter(self.image(images)), time)
        x = self.middle(self.down(skip), time)
        x = self.last(skip + self.up(x + self.attend(x)), time)
        return self.leave(x).tensor


torch.manual_seed(0)
with filtra_escnn.use_basis("filtra-smooth"):
    model = UNet()

optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(100):
    clean = F.interpolate(torch.randn(8, 1, 3, 3), size=SIDE, mode="bicubic")
    noise, times = torch.randn_like(clean), torch.rand(8, 1)
    angles = times[:, :, None, None] * torch.pi / 2  # From the clean image at 0 to noise at 1.
    loss = F.mse_loss(model(angles.cos() * clean + angles.sin() * noise, times), noise)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
print(f"squared error of the noise: 1.000 for a guess of zero, {loss.item():.3f} after training")

# The image and the time are both one scalar field. The time has no pixels.
filtra_escnn.assert_equivariant(model, [model.image] * 2, model.image, size=[SIDE, None], samples=4)
