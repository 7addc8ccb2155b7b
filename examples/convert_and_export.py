"""Move a trained harmonic model to FILTRA, then deploy it as a module that needs only torch."""

import torch
from escnn import gspaces, nn

import filtra_escnn

torch.manual_seed(0)
space = gspaces.flipRot2dOnR2(4)
image = space.type(space.trivial_repr)
features = nn.FieldType(space, [space.regular_repr] * 4)
trained = nn.SequentialModule(
    nn.R2Conv(image, features, 5),
    nn.InnerBatchNorm(features),
    nn.ReLU(features),
    nn.R2Conv(features, features, 3),
    nn.GroupPooling(features),
)
x = torch.randn(8, 1, 15, 15)
optimiser = torch.optim.Adam(trained.parameters(), lr=0.01)
for _ in range(20):
    optimiser.zero_grad()
    (trained(image(x)).tensor - x[:, :, 3:-3, 3:-3].abs()).square().mean().backward()
    optimiser.step()

converted, residuals = filtra_escnn.convert(trained, "filtra-full")
for name, residual in residuals.items():
    print(f"layer {name}: residual {residual:.1e}")

plain = filtra_escnn.export(converted, x)
larger = torch.randn(3, 1, 24, 32)
torch.testing.assert_close(
    plain(larger), trained.eval()(image(larger)).tensor, atol=1e-4, rtol=1e-4
)
print("the exported model gives the same outputs, at another size too")
