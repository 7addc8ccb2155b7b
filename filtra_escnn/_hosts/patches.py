"""Everything that importing the package changes in a host, and why."""

import sys

from . import modules
from .host import Host

PATCHES = (*modules.PATCHES,)


def apply_patches(host: Host) -> None:
    package = sys.modules[host.nn.__name__.partition(".")[0]]
    for patch in PATCHES:
        for path in patch.owners:
            owner: object = package
            for name in path.split("."):
                owner = getattr(owner, name, None)
            if owner is not None:
                stock = getattr(owner, patch.attribute)
                setattr(owner, patch.attribute, patch.replacement(host, stock))
