"""The C++ library for the CPU, and its operators. `_fourier` calls the convolution."""
