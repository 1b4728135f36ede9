"""Float-to-integer casts for tensors on the GPU, with the bits of Narrowcast's CUDA kernels."""

from narrowcast_triton._launch import float_to_int

__all__ = ["float_to_int"]
