"""The only code that touches escnn's and e2cnn's private names."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import wrapt

from . import modules as modules  # It checks FILTRA_HOST_MODULES, before any host is imported.
from .host import Host
from .layers import is_filtra as is_filtra

HOST_NAMES = ("escnn", "e2cnn")
INSTALL_ESCNN = "In a checkout of filtra-escnn, run: pip install -r requirements.txt"


def register_with_hosts() -> None:
    """Patch each host when it is imported, or now if it has been. One never loads the other."""
    for name in HOST_NAMES:
        wrapt.register_post_import_hook(_load_adapter, f"{name}.nn")


def _load_adapter(nn: ModuleType) -> None:
    import_module(f"{__name__}.{nn.__name__.removesuffix('.nn')}")


def preferred_host() -> Host:
    """The host for the package's own models."""
    name = next(filter(find_spec, HOST_NAMES), None)
    if name is None:
        raise ImportError(f"this needs escnn or e2cnn, and found neither. {INSTALL_ESCNN}")
    return import_module(f"{__name__}.{name}").HOST
