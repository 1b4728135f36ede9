"""Keeps a few huge tokens from ruling a sum over all."""

import torch


def sizes_of(rows: torch.Tensor) -> torch.Tensor:
    sizes: torch.Tensor = torch.linalg.vector_norm(rows, dim=1, keepdim=True, dtype=torch.float32)
    return sizes


def within(sizes: torch.Tensor, multiple: float) -> torch.Tensor:
    """The factors that bring them down to that multiple of their median. Zeros do not count."""
    # nanmedian would wait for the GPU.
    limit = multiple * sizes.where(sizes > 0, torch.nan).nanquantile(0.5, interpolation="lower")
    return torch.where(sizes > limit, limit / sizes, 1)
