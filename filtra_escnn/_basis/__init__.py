"""From weights to filters, in torch. It knows no host."""

from .expansion import FiltraBasisExpansion

__all__ = ["FiltraBasisExpansion"]
