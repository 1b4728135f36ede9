"""Keeps a few huge tokens from ruling a sum over all."""

import torch

_LOUDEST = 4


def sizes_of(rows: torch.Tensor) -> torch.Tensor:
    sizes: torch.Tensor = torch.linalg.vector_norm(rows, dim=1, keepdim=True, dtype=torch.float32)
    return sizes


def within(sizes: torch.Tensor, multiple: float) -> torch.Tensor:
    """The factors that bring them down to that multiple of their median. Zeros do not count."""
    # nanmedian would wait for the GPU.
    limit = multiple * sizes.where(sizes > 0, torch.nan).nanquantile(0.5, interpolation="lower")
    return torch.where(sizes > limit, limit / sizes, 1)


def channel_energies(tokens: torch.Tensor) -> torch.Tensor:
    """The sum of squares in each channel. No token counts as far louder than the median."""
    rows = tokens.reshape(-1, tokens.shape[-1])
    return (rows * within(sizes_of(rows), _LOUDEST)).square().sum(0)
