"""What the tests and the benchmarks share: processes, clients and models."""

import ctypes

# Before torch loads the system's copy, which may be too old for the kernels.
ctypes.CDLL("libstdc++.so.6")
