"""The kernels, alone and from Python."""
