"""Networks in the shapes of published ones, written as their authors would, on either host.

This file never imports filtra_escnn, so a process without it can build the same networks:

    model = NETWORKS["wide-resnet"]("escnn", fields=2)
    outputs = model(*model.inputs(batch=2, size=model.small_size))
"""

import importlib
import itertools

import torch
from torch.nn import ModuleList


class Network(torch.nn.Module):
    group: str
    channels, dimensions = 3, 2
    small_size: int  # For tests.
    size: int  # This and the next three are for benchmarks.
    batch: int
    fields: int
    usual_host = "escnn"
    hosts = "escnn", "e2cnn"  # Those that have its modules.

    def __init__(self, host: str, fields: int, levels: int | None = None):
        """`levels` cuts a deep network short, after that many resolutions."""
        super().__init__()
        self.levels = levels
        self.space = self.gspace(importlib.import_module(f"{host}.gspaces"))
        nn = importlib.import_module(f"{host}.nn")
        self.geometric, self.concatenate = nn.GeometricTensor, nn.tensor_directsum
        self.image = nn.FieldType(self.space, [self.space.trivial_repr] * self.channels)
        self.build(nn, fields)

    def gspace(self, spaces):
        maker = "flipRot2dOnR2" if self.group[0] == "D" else "rot2dOnR2"
        maker = maker if hasattr(spaces, maker) else maker[0].upper() + maker[1:]
        return getattr(spaces, maker)(-1 if self.group == "SO(2)" else int(self.group[1:]))

    def inputs(self, batch: int, size: int, **options) -> tuple:
        return (torch.randn(batch, self.channels, *[size] * self.dimensions, **options),)


class Classifier(Network):
    """Its `layers` end in scalars, whose means go to its `head`."""

    def forward(self, image):
        return self.head(self.layers(self.geometric(image, self.image)).tensor.mean((2, 3)))


def regular(nn, space, count):
    return nn.FieldType(space, [space.regular_repr] * count)


def unit(nn, source, target, size=3, **options):
    """A convolution, batch normalisation and ReLU."""
    convolution = nn.R3Conv if source.gspace.dimensionality == 3 else nn.R2Conv
    return nn.SequentialModule(
        convolution(source, target, size, padding=size // 2, bias=False, **options),
        nn.InnerBatchNorm(target),
        nn.ReLU(target, inplace=True),
    )


class Residual(torch.nn.Module):
    def __init__(self, nn, *body, stride=1):
        super().__init__()
        self.body = nn.SequentialModule(*body)
        source, self.out_type = self.body.in_type, self.body.out_type
        self.shortcut = nn.IdentityModule(source)
        if stride > 1 or source != self.out_type:
            self.shortcut = nn.R2Conv(source, self.out_type, 1, stride=stride, bias=False)
        self.relu = nn.ReLU(self.out_type, inplace=True)

    def forward(self, x):
        y = self.body(x)
        y += self.shortcut(x)
        return self.relu(y)


def basic_block(nn, source, target):
    last = nn.R2Conv(target, target, 3, padding=1, bias=False)
    return Residual(nn, unit(nn, source, target), last, nn.InnerBatchNorm(target))


class ResidualUNet(Network):
    group, small_size, size, batch, fields = "D4", 8, 128, 1, 8

    def features(self, nn, count):
        return regular(nn, self.space, count)

    def block(self, nn, source, target):
        return basic_block(nn, source, target)

    def upsampling(self, nn, fields):
        return nn.R2Upsampling(fields, 2)

    def pool_and_convolution(self, nn):
        return nn.PointwiseMaxPool, nn.R2Conv

    def build(self, nn, fields):
        levels = [self.features(nn, fields * factor) for factor in (1, 2, 4)[: self.levels]]
        steps = list(itertools.pairwise(levels))
        self.stem = unit(nn, self.image, levels[0])
        pool, convolution = self.pool_and_convolution(nn)
        self.pools = ModuleList(pool(fine, 2) for fine, _ in steps)
        self.down = ModuleList(self.block(nn, fine, coarse) for fine, coarse in steps)
        self.upsamplings = ModuleList(self.upsampling(nn, coarse) for _, coarse in steps[::-1])
        self.up = ModuleList(self.block(nn, coarse + fine, fine) for fine, coarse in steps[::-1])
        self.head = convolution(levels[0], self.image, 1)

    def forward(self, image):
        x, skips = self.stem(self.geometric(image, self.image)), []
        for pool, block in zip(self.pools, self.down, strict=True):
            skips.append(x)
            x = block(pool(x))
        for upsampling, block in zip(self.upsamplings, self.up, strict=True):
            x = block(self.concatenate([upsampling(x), skips.pop()]))
        return self.head(x).tensor


class TransposedUNet(ResidualUNet):
    group, size, fields = "C4", 192, 8

    def block(self, nn, source, target):
        return nn.SequentialModule(unit(nn, source, target), unit(nn, target, target))

    def upsampling(self, nn, fields):
        return nn.R2ConvTransposed(fields, fields, 4, padding=1, stride=2)


class QuotientUNet(ResidualUNet):
    group, size, fields = "C8", 64, 16

    def features(self, nn, count):
        return nn.FieldType(self.space, [self.space.quotient_repr(2)] * count)


class Encoder(Network):
    """No normalisation, and an image that shrinks to one pixel."""

    group, small_size, size, batch, fields = "C8", 76, 76, 4, 4

    def build(self, nn, fields):
        layers, source = [], self.image
        # Each is a width, a padding, and whether a pool follows.
        stages = (1, 0, 0), (1, 0, 1), (2, 1, 1), (4, 1, 1), (8, 0, 0), (8, 0, 0), (8, 0, 0)
        for factor, padding, pooled in *stages, (8, 0, 0):
            target = regular(nn, self.space, fields * factor)
            layers += [nn.R2Conv(source, target, 3, padding=padding), nn.ReLU(target, True)]
            layers += [nn.PointwiseMaxPool(target, 2)] * pooled
            source = target
        self.layers = nn.SequentialModule(*layers)

    def forward(self, image):
        return self.layers(self.geometric(image, self.image)).tensor.flatten(1)


class WideResNet(Classifier):
    """The group narrows from D8 through D4 to D1."""

    group, small_size, size, batch, fields = "D8", 9, 49, 4, 4

    def build(self, nn, fields):
        source = regular(nn, self.space, fields)
        layers = [nn.R2Conv(self.image, source, 5, padding=2, bias=False)]
        for subgroup, factor, stride in (None, 2, 1), ((0, 4), 4, 2), ((0, 1), 16, 2):
            if subgroup:
                layers.append(nn.RestrictionModule(source, subgroup))
                layers.append(nn.DisentangleModule(layers[-1].out_type))
                source = layers[-1].out_type
            target = regular(nn, source.gspace, fields * factor)
            body = [
                nn.InnerBatchNorm(source),
                nn.ReLU(source, inplace=True),
                unit(nn, source, target),
                nn.PointwiseDropout(target, 0.1),
                nn.R2Conv(target, target, 3, padding=1, stride=stride, bias=False),
            ]
            layers.append(Residual(nn, *body, stride=stride))
            source = target
        self.layers = torch.nn.Sequential(*layers, nn.GroupPooling(source))
        self.head = torch.nn.Linear(len(source), 10)


class Backbone(Network):
    """A ResNet of bottlenecks, as under a detector: it returns a geometric tensor at each scale."""

    group, small_size, size, batch, fields, usual_host = "C8", 17, 257, 1, 8, "e2cnn"

    def build(self, nn, fields):
        source = regular(nn, self.space, fields)
        pool = nn.PointwiseMaxPool(source, 3, stride=2, padding=1)
        self.stem = nn.SequentialModule(unit(nn, self.image, source, 7, stride=2), pool)
        self.stages = ModuleList()
        for factor, stride in [(1, 1), (2, 2), (4, 2)][: self.levels]:
            narrow, wide = (regular(nn, self.space, fields * factor * n) for n in (1, 4))
            body = [unit(nn, source, narrow, 1), unit(nn, narrow, narrow, stride=stride)]
            body += [nn.R2Conv(narrow, wide, 1, bias=False), nn.InnerBatchNorm(wide)]
            self.stages.append(Residual(nn, *body, stride=stride))
            source = wide

    def forward(self, image):
        x, scales = self.stem(self.geometric(image, self.image)), []
        for stage in self.stages:
            x = stage(x)
            scales.append(x)
        return tuple(scales)


class ActorCritic(Network):
    """A robot's policy, with a pool after every layer. It takes two inputs and returns a dict."""

    group, channels, small_size, size, batch, fields = "D4", 2, 16, 128, 4, 4

    def build(self, nn, fields):
        layers, source = [], self.image
        for factor in (1, 2, 4, 8)[: self.levels]:
            target = regular(nn, self.space, fields * factor)
            layers += [nn.R2Conv(source, target, 3, padding=1), nn.ReLU(target, True)]
            layers.append(nn.PointwiseMaxPool(target, 2))
            source = target
        self.encoder = nn.SequentialModule(*layers, nn.PointwiseAdaptiveAvgPool(source, 1))
        self.action = nn.FieldType(self.space, [self.space.irrep(1, 1), self.space.trivial_repr])
        self.actor = nn.R2Conv(source, self.action, 1)
        self.critic = nn.SequentialModule(
            nn.R2Conv(source + self.action, source, 1), nn.ReLU(source), nn.GroupPooling(source)
        )

    def inputs(self, batch, size, **options):
        return *super().inputs(batch, size, **options), torch.randn(batch, 3, **options)

    def forward(self, image, action):
        state = self.encoder(self.geometric(image, self.image))
        move, grip = self.actor(state).split([1])
        action = self.geometric(action[:, :, None, None], self.action)
        value = self.critic(self.concatenate([state, action])).tensor.mean((1, 2, 3))
        return {"move": move.tensor.flatten(1), "grip": grip.tensor.flatten(1), "value": value}


class NarrowClassifier(Classifier):
    group, channels, small_size, size, batch, fields = "D4", 1, 12, 100, 8, 2

    def build(self, nn, fields):
        layers, source = [], self.image
        for factor, size in (1, 5), (2, 3):
            target = regular(nn, self.space, fields * factor)
            layers += [unit(nn, source, target, size), nn.PointwiseMaxPool(target, 2)]
            source = target
        layers += [unit(nn, source, source), nn.PointwiseAvgPoolAntialiased(source, 0.66, 2)]
        self.layers = nn.SequentialModule(*layers, nn.GroupPooling(source))
        self.head = torch.nn.Linear(len(source), 10)


class FlowAutoencoder(Network):
    """Grouped convolutions between vector fields, with a geometric tensor at both ends."""

    group, small_size, size, batch, fields = "D4", 8, 64, 4, 4

    def build(self, nn, fields):
        self.in_type = self.out_type = nn.FieldType(self.space, [self.space.irrep(1, 1)] * 2)
        fine, coarse = (regular(nn, self.space, 2 * fields * factor) for factor in (1, 2))
        self.encoder = nn.SequentialModule(
            unit(nn, self.in_type, fine, groups=2),
            nn.PointwiseAvgPool(fine, 2),
            unit(nn, fine, coarse, groups=2),
        )
        self.decoder = nn.SequentialModule(
            unit(nn, coarse, fine, groups=2),
            nn.R2Upsampling(fine, 2),
            nn.R2Conv(fine, self.out_type, 3, padding=1, groups=2),
        )

    def inputs(self, batch, size, **options):
        return (self.geometric(torch.randn(batch, 4, size, size, **options), self.in_type),)

    def forward(self, flow):
        return flow + self.decoder(self.encoder(flow))


class ContinuousClassifier(Classifier):
    """For rotated digits. A field holds the frequencies 0 to 3, and ELU sees it at 16 angles."""

    group, channels, small_size, size, batch, fields = "SO(2)", 1, 17, 29, 16, 8
    hosts = ("escnn",)

    def build(self, nn, fields):
        layers, source, irreps = [], self.image, self.space.fibergroup.bl_irreps(3)
        # Each is a width, a kernel's size, a padding, and whether a pool follows.
        stages = (1, 7, 1, 0), (2, 5, 2, 1), (4, 5, 2, 0), (4, 5, 2, 1), (8, 5, 2, 0), (8, 5, 1, 0)
        for factor, size, padding, pooled in stages[: self.levels]:
            elu = nn.FourierELU(self.space, fields * factor, irreps, N=16, inplace=True)
            layers += [nn.R2Conv(source, elu.in_type, size, padding=padding, bias=False)]
            layers += [nn.IIDBatchNorm2d(elu.in_type), elu]
            source = elu.out_type
            layers += [nn.PointwiseAvgPoolAntialiased(source, 0.66, 2)] * pooled
        scalars = nn.FieldType(self.space, [self.space.trivial_repr] * 16 * fields)
        self.layers = nn.SequentialModule(*layers, nn.R2Conv(source, scalars, 1, bias=False))
        self.head = torch.nn.Linear(scalars.size, 10)


class InvertedBottleneck(torch.nn.Module):
    """A depthwise 7×7 layer, in which each field is a group, then a perceptron at each pixel."""

    def __init__(self, nn, fields, norm):
        super().__init__()
        wide = regular(nn, fields.gspace, 4 * len(fields))
        self.body = nn.SequentialModule(
            nn.R2Conv(fields, fields, 7, padding=3, groups=len(fields), bias=False),
            norm(fields),
            nn.R2Conv(fields, wide, 1),
            nn.ELU(wide, inplace=True),
            nn.R2Conv(wide, fields, 1, bias=False),
        )

    def forward(self, x):
        return x + self.body(x)


class ConvNeXt(Classifier):
    """The widths of ConvNeXt-Pico, at half its depth. Only escnn's forks have `FieldNorm`."""

    group, small_size, size, batch, fields = "C8", 64, 128, 4, 8

    def build(self, nn, fields):
        source, norm = regular(nn, self.space, fields), getattr(nn, "FieldNorm", nn.InnerBatchNorm)
        layers = [nn.R2Conv(self.image, source, 4, stride=4, bias=False), norm(source)]
        for factor, depth in [(1, 1), (2, 1), (4, 3), (8, 1)][: self.levels]:
            target = regular(nn, self.space, fields * factor)
            if factor > 1:  # The harmonic basis has no 2×2 filters, so a pool takes the stride.
                pool = nn.PointwiseAvgPool(source, 2)
                layers += [norm(source), pool, nn.R2Conv(source, target, 1)]
            layers += [InvertedBottleneck(nn, target, norm) for _ in range(depth)]
            source = target
        self.layers = torch.nn.Sequential(*layers, nn.GroupPooling(source))
        self.head = torch.nn.Linear(len(source), 10)


class VoxelEncoder(Encoder):
    """A robot's view of its table, which turns about the vertical. It has 64 to 512 channels."""

    group, channels, dimensions, small_size, size, batch, fields = "C8", 4, 3, 14, 58, 1, 8
    hosts = ("escnn",)

    def gspace(self, spaces):
        return spaces.rot2dOnR3(8)

    def build(self, nn, fields):
        layers, source = [], self.image
        # Each is a width, a padding, and whether a pool follows.
        stages = (1, 0, 1), (2, 1, 0), (2, 1, 1), (4, 1, 0), (4, 0, 1), (8, 1, 1), (8, 0, 0)
        for factor, padding, pooled in stages[: self.levels]:
            target = regular(nn, self.space, fields * factor)
            layers += [nn.R3Conv(source, target, 3, padding=padding), nn.ReLU(target, True)]
            layers += [nn.PointwiseMaxPool3D(target, 2)] * pooled
            source = target
        self.layers = nn.SequentialModule(*layers)


class OctahedralUNet(TransposedUNet):
    """For a patch of a scan, with 48, 96 and 192 channels."""

    group, channels, dimensions, small_size, size, batch, fields = "octa", 1, 3, 4, 32, 1, 2
    hosts = ("escnn",)

    def gspace(self, spaces):
        return spaces.octaOnR3()

    def upsampling(self, nn, fields):
        return nn.R3Upsampling(fields, 2)

    def pool_and_convolution(self, nn):
        return nn.PointwiseMaxPool3D, nn.R3Conv


class Perceptron(Network):
    """A policy on a robot's state, which is vectors and scalars, with four layers of 512."""

    group, channels, dimensions, small_size, size, batch, fields = "C8", 32, 0, 1, 1, 256, 64
    hosts = ("escnn",)

    def gspace(self, spaces):
        return spaces.no_base_space(spaces.rot2dOnR2(8).fibergroup)

    def build(self, nn, fields):
        vector, scalar = self.space.irrep(1), self.space.trivial_repr
        source = self.state = self.space.type(*[vector] * 12, *[scalar] * 8)
        layers, hidden = [], regular(nn, self.space, fields)
        for _ in range(self.levels or 4):
            layers += [nn.Linear(source, hidden), nn.ReLU(hidden, inplace=True)]
            source = hidden
        action = self.space.type(*[vector] * 3, *[scalar] * 4)
        self.layers = nn.SequentialModule(*layers, nn.Linear(hidden, action))

    def forward(self, state):
        return self.layers(self.geometric(state, self.state)).tensor


NETWORKS: dict[str, type[Network]] = {
    "residual-unet": ResidualUNet,
    "encoder": Encoder,
    "wide-resnet": WideResNet,
    "backbone": Backbone,
    "actor-critic": ActorCritic,
    "transposed-unet": TransposedUNet,
    "narrow-classifier": NarrowClassifier,
    "flow-autoencoder": FlowAutoencoder,
    "quotient-unet": QuotientUNet,
    "so2-classifier": ContinuousClassifier,
    "convnext": ConvNeXt,
}

BEYOND_THE_PLANE: dict[str, type[Network]] = {
    "voxel-encoder": VoxelEncoder,
    "octahedral-unet": OctahedralUNet,
    "mlp": Perceptron,
}
EVERY_NETWORK = NETWORKS | BEYOND_THE_PLANE


def tensors(value) -> list[torch.Tensor]:
    """The plain tensors in a network's inputs or outputs."""
    if isinstance(value, tuple | list | dict):
        items = value.values() if isinstance(value, dict) else value
        return [tensor for item in items for tensor in tensors(item)]
    return [value if isinstance(value, torch.Tensor) else value.tensor]


def training_step(model: Network, optimiser: torch.optim.Optimizer, inputs: tuple) -> None:
    optimiser.zero_grad()
    sum(y.square().mean() for y in tensors(model(*inputs))).backward()
    optimiser.step()
