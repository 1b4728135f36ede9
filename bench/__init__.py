"""Benchmarks. Each figure is a ratio to a peer or a ceiling in one run, with results checked."""

import ctypes

# Before torch loads the system's copy, which may be too old for the kernels.
ctypes.CDLL("libstdc++.so.6")
