"""What a FILTRA layer does, written once for both hosts."""
