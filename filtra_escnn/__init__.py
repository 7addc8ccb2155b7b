"""FILTRA convolutions for escnn and e2cnn.

Importing this gives `R2Conv`, `R3Conv`, their transposes and `Linear` the argument `basis=`.
`use_basis` switches a whole model as it is built, and `convert` switches a trained one.

>>> import filtra_escnn
>>> from escnn import gspaces, nn
>>> space = gspaces.rot2dOnR2(8)
>>> image, features = space.type(space.trivial_repr), space.type(space.regular_repr)
>>> nn.R2Conv(image, features, 5, basis="filtra-full").filter.shape
torch.Size([8, 1, 5, 5])
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from . import _pickled as _pickled
from . import nn as nn  # Not in `__all__`, where it would hide a host's.
from ._conv.options import use_basis
from ._hosts import INSTALL_ESCNN, register_with_hosts
from ._hosts.filtra import FiltraBasisExpansion
from ._hosts.forward import which_algorithm
from ._tools.convert import convert
from ._tools.equivariance import (
    AngleReport,
    EquivarianceReport,
    assert_equivariant,
    equivariance_error,
    error_by_angle,
)
from ._tools.export import export
from ._tools.filters import base_filters, set_base_filters
from ._tools.loading import load_as_saved
from ._version import __version__ as __version__

if TYPE_CHECKING:
    from ._hosts.escnn_layers import R2Conv as R2Conv
    from ._hosts.escnn_layers import R2ConvTransposed as R2ConvTransposed
    from ._lab.compare.comparison import compare
    from ._lab.train.own_training import compare_training

__all__ = [
    "AngleReport",
    "EquivarianceReport",
    "FiltraBasisExpansion",
    "assert_equivariant",
    "base_filters",
    "compare",
    "compare_training",
    "convert",
    "equivariance_error",
    "error_by_angle",
    "export",
    "load_as_saved",
    "set_base_filters",
    "use_basis",
    "which_algorithm",
]

# These need the libraries for tables and plots, so they are imported when they are first used.
_LAB = {"compare": "._lab.compare.comparison", "compare_training": "._lab.train.own_training"}

register_with_hosts()


def __getattr__(name: str) -> object:
    if name in _LAB:
        return getattr(import_module(_LAB[name], __name__), name)
    if name not in ("R2Conv", "R2ConvTransposed"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if find_spec("escnn") is None:
        raise ImportError(f"filtra_escnn.{name} needs escnn. {INSTALL_ESCNN}")
    return getattr(import_module("._hosts.escnn_layers", __name__), name)
