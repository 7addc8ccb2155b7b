"""A D4 U-Net with transposed convolutions, trained to remove noise from blobs."""

import torch
import torch.nn.functional as F
from escnn import gspaces, nn

import filtra_escnn


class UNet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        space = gspaces.flipRot2dOnR2(4)
        self.in_type = self.out_type = image = space.type(space.trivial_repr)
        fine, coarse = (nn.FieldType(space, [space.regular_repr] * count) for count in (2, 4))
        self.enter = nn.SequentialModule(nn.R2Conv(image, fine, 3, padding=1), nn.ReLU(fine))
        # An even kernel keeps a stride of 2 centred on an even size.
        self.down_and_up = nn.SequentialModule(
            nn.R2Conv(fine, coarse, 4, padding=1, stride=2),
            nn.ReLU(coarse),
            nn.R2ConvTransposed(coarse, fine, 4, padding=1, stride=2),
            nn.ReLU(fine),
        )
        self.leave = nn.R2Conv(fine + fine, image, 3, padding=1)

    def forward(self, images):
        skip = self.enter(self.in_type(images))
        return self.leave(nn.tensor_directsum([skip, self.down_and_up(skip)])).tensor


torch.manual_seed(0)
with filtra_escnn.use_basis("filtra-full"):
    model = UNet()

optimiser = torch.optim.Adam(model.parameters(), lr=0.02)
for _ in range(60):
    clean = F.interpolate(torch.randn(8, 1, 4, 4), size=24, mode="bicubic")
    loss = F.mse_loss(model(clean + 0.5 * torch.randn_like(clean)), clean)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
print(f"squared error: 0.250 before, {loss.item():.3f} after")
filtra_escnn.assert_equivariant(model, size=24)
