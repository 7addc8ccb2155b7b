"""Models to start from. They take and return plain tensors, and are equivariant at every size."""

from ._resnet import Block, ResNet, resnet
from ._unet import UNet, unet

__all__ = ["ResNet", "UNet", "resnet", "unet"]

for _class in Block, ResNet, UNet:  # So that a pickle names no private module.
    _class.__module__ = __name__
