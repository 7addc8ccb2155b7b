"""The back end for the CPU: a plan as sparse matrices, which the C++ library applies."""
