"""Forward passes for the hosts' other modules that read nothing back from the device."""

import os

from ..._checks import require_one_of

# Read once, since a patch cannot be taken back.
HOST_MODULES = os.environ.get("FILTRA_HOST_MODULES") or "patched"
require_one_of("FILTRA_HOST_MODULES", HOST_MODULES, ("patched", "stock"))
