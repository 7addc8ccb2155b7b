"""The experiments on rotated Fashion-MNIST: their design, training, results and tables."""
