"""Norms, activations, conditioning, attention and resampling for the fields of escnn and e2cnn.

A *permutation field* is one whose channels the group only reorders: a scalar, regular or quotient
field. Those are treated as torch treats channels. Any other field may only be scaled.
"""

from ._attention import SelfAttention
from ._elementwise import Modulation, Pointwise
from ._norms import GroupNorm, InstanceNorm, LayerNorm, RMSNorm
from ._resampling import Downsample, Upsample

__all__ = [
    "Downsample",
    "GroupNorm",
    "InstanceNorm",
    "LayerNorm",
    "Modulation",
    "Pointwise",
    "RMSNorm",
    "SelfAttention",
    "Upsample",
]

for _name in __all__:  # So that a pickle names no private module.
    globals()[_name].__module__ = __name__
