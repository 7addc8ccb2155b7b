"""Convolution through the Fourier transform of a layer's group. It knows no host."""
