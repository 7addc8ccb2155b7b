"""From weights to filters, in torch. It knows no host."""
