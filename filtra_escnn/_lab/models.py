"""The paper's networks. Their strides are centred on inputs of 8n + 1 pixels."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import nn

from .parts import Features, Kind, Parts

Body = tuple[nn.Module, Kind]  # The layers, and the type of their output.
HIDDEN_UNITS = 128
ORIENTATION_FIELDS = 16


def _stack(parts: Parts, image: Kind, channels: list[float], size: int, norm: bool) -> Body:
    kinds = [image] + [parts.features(count) for count in channels]
    layers = []
    for depth, (source, target) in enumerate(pairwise(kinds), start=1):
        layers.append(parts.conv(source, target, size, bias=not norm))
        layers += [parts.norm(target)] if norm else []
        layers.append(parts.relu(target))
        layers += [parts.pool(target)] if depth % 2 == 0 else []
    return parts.chain(*layers), kinds[-1]


def backbone(parts: Parts, image: Kind, width: float = 1.0, size: int = 5) -> Body:
    """Six convolutions with ReLU, and a max-pool after every second one."""
    channels = [count * width for count in (128, 192, 256, 384, 512, 768)]
    return _stack(parts, image, channels, size, norm=False)


def small(parts: Parts, image: Kind, width: float = 1.0, size: int = 5) -> Body:
    """Four convolutions with batch normalisation: 4 to 12 fields of C8."""
    return _stack(parts, image, [count * width for count in (32, 48, 64, 96)], size, norm=True)


class _Residual(nn.Module):
    def __init__(self, parts: Parts, source: Kind, target: Kind, size: int, stride: int) -> None:
        super().__init__()
        self.activate = parts.chain(parts.norm(source), parts.relu(source))
        self.branch = parts.chain(
            parts.conv(source, target, size, stride=stride, bias=False),
            parts.norm(target),
            parts.relu(target),
            parts.conv(target, target, size, bias=False),
        )
        same = source == target and stride == 1
        self.skip = None if same else parts.conv(source, target, 1, stride=stride, bias=False)

    def forward(self, x: Features) -> Features:
        active = self.activate(x)
        return self.branch(active) + (x if self.skip is None else self.skip(active))


def wide_resnet(parts: Parts, image: Kind, width: float = 1.0, size: int = 3) -> Body:
    """WideResNet-16-8."""
    kinds = [parts.features(16)] + [parts.features(count * width) for count in (128, 256, 512)]
    layers = [parts.conv(image, kinds[0], size, bias=False)]
    for (source, target), stride in zip(pairwise(kinds), (1, 2, 2), strict=True):
        layers.append(_Residual(parts, source, target, size, stride))
        layers.append(_Residual(parts, target, target, size, 1))
    return nn.Sequential(*layers, parts.norm(kinds[-1]), parts.relu(kinds[-1])), kinds[-1]


# name → (the body, its usual kernel size, how its output is pooled over the image)
ARCHITECTURES: dict[str, tuple[Callable[..., Body], int, Callable[..., torch.Tensor]]] = {
    "backbone": (backbone, 5, torch.amax),
    "wide-resnet": (wide_resnet, 3, torch.mean),
    "small": (small, 5, torch.mean),
}


class Network(nn.Module):
    """Images to class scores or, with no classes, to the vector that points up in the picture."""

    def __init__(
        self, parts: Parts, name: str, channels: int, classes: int | None, width: float, size: int
    ) -> None:
        super().__init__()
        body, _, self.pool = ARCHITECTURES[name]
        self.wrap, self.classes, self.in_type = parts.wrap, classes, parts.image(channels)
        self.body, self.features = body(parts, self.in_type, width, size)
        self.fields = self.features if isinstance(self.features, int) else len(self.features)
        if classes is None:
            hidden = parts.features(ORIENTATION_FIELDS * parts.order)
            first, last = parts.conv(self.features, hidden, 1), parts.conv(hidden, parts.vector, 1)
            self.head = parts.chain(first, parts.relu(hidden), last)
        else:
            first, last = nn.Linear(self.fields, HIDDEN_UNITS), nn.Linear(HIDDEN_UNITS, classes)
            self.head = nn.Sequential(first, nn.ReLU(), last)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        pooled = self.pool(_tensor(self.body(self.wrap(images, self.in_type))), dim=(2, 3))
        if self.classes is None:
            return _tensor(self.head(self.wrap(pooled[:, :, None, None], self.features))).flatten(1)
        return self.head(pooled.unflatten(1, (self.fields, -1)).amax(dim=2))


def _tensor(features: Features) -> torch.Tensor:
    return features if isinstance(features, torch.Tensor) else features.tensor


def count_weights(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())
