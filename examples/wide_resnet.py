"""Switch a WideResNet to FILTRA without editing it. Its group narrows from D8 to D4 to D1."""

import torch
from e2cnn import gspaces, nn

import filtra_escnn


class Block(torch.nn.Module):
    def __init__(self, source, fields, stride):
        super().__init__()
        target = nn.FieldType(source.gspace, [source.gspace.regular_repr] * fields)
        self.out_type = target
        self.activate = nn.SequentialModule(nn.InnerBatchNorm(source), nn.ReLU(source))
        self.branch = nn.SequentialModule(
            nn.R2Conv(source, target, 3, padding=1, stride=stride, bias=False, sigma=0.6),
            nn.InnerBatchNorm(target),
            nn.ReLU(target),
            nn.R2Conv(target, target, 3, padding=1, bias=False, sigma=0.6),
        )
        self.skip = nn.R2Conv(source, target, 1, stride=stride, bias=False)

    def forward(self, x):
        x = self.activate(x)
        return self.branch(x) + self.skip(x)


class WideResNet(torch.nn.Module):
    """Written for e2cnn. It knows nothing of FILTRA."""

    def __init__(self, fields=2, classes=10):
        super().__init__()
        space = gspaces.FlipRot2dOnR2(8)
        self.in_type = nn.FieldType(space, [space.trivial_repr] * 3)
        layers = [nn.R2Conv(self.in_type, nn.FieldType(space, [space.regular_repr]), 5, padding=2)]
        layers.append(Block(layers[-1].out_type, fields, stride=1))
        for subgroup in (0, 4), (0, 1):
            fields *= 3
            layers.append(nn.RestrictionModule(layers[-1].out_type, subgroup))
            layers.append(Block(layers[-1].out_type, fields, stride=2))
        self.body = torch.nn.Sequential(*layers, nn.GroupPooling(layers[-1].out_type))
        self.classifier = torch.nn.Linear(fields, classes)

    def forward(self, images):
        features = self.body(nn.GeometricTensor(images, self.in_type)).tensor
        return self.classifier(features.mean(dim=(2, 3)))


if __name__ == "__main__":
    torch.manual_seed(0)
    with filtra_escnn.use_basis("filtra"):
        model = WideResNet()

    images, labels = torch.randn(8, 3, 33, 33), torch.arange(8)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for step in range(10):
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        print(f"step {step}: loss {loss.item():.3f}")

    # Only the mirror is left by the end.
    torch.testing.assert_close(model.eval()(images.flip(3)), model(images), atol=1e-4, rtol=1e-4)
    print("mirrored images get the same scores")
