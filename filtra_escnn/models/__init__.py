"""Models to start from. They take and return plain tensors, and are equivariant at every size."""

from ._resnet import Block, ResNet, resnet

__all__ = ["ResNet", "resnet"]

for _class in Block, ResNet:  # So that a pickle names no private module.
    _class.__module__ = __name__
