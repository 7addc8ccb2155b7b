"""Opening whole models that were pickled in format 1, which names modules that have moved."""

import sys

from .._basis import expansion
from .._conv import parameters, route


def register_format_1_names() -> None:
    moved = {
        "_expansion": expansion,
        "_expansion.expansion": expansion,
        "_layer": route,
        "_layer.parameters": parameters,
        "_layer.route": route,
    }
    sys.modules.update({f"filtra_escnn.{old}": module for old, module in moved.items()})
