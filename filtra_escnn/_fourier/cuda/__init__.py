"""The Triton kernels. `tiles` alone can be imported without Triton."""
