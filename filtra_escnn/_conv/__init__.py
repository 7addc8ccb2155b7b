"""What a layer does, written once for both hosts: geometry + basis + algorithm + cache."""
