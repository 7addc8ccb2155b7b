"""Kernels for the CPU's other operators: the pools, the upsampling and the batch norm."""
