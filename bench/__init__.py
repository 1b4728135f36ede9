"""Benchmarks. Each figure is a ratio to a peer or a ceiling in one run, with results checked."""

import harness  # noqa: F401 - It must be loaded before torch.
