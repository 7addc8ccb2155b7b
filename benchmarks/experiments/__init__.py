"""The experiments on rotated Fashion-MNIST: their plan, their training and their tables."""
