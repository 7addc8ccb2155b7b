"""Kernels that are written in Python, and compiled by LLVM for the processor at hand."""
