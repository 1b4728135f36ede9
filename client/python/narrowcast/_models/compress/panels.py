"""Rounds a matrix in a few panels of columns, so that scales suit the numbers that get rounded.

Within one call, the engine chooses every scale first, and feedback then moves the numbers away from
those that it was chosen for. Here a panel is first corrected for the errors of all earlier ones,
and only then handed to the engine.
"""

import math
from dataclasses import asdict
from typing import Any

import torch

import narrowcast
from narrowcast._steps import Form

# For nvfp4, eight lower the error by a tenth, and a panel for each block by an eighth.
_PANELS = 8
_WIDEST_BLOCK = 128


def _blocks_by_importance(moments: torch.Tensor, width: int) -> torch.Tensor:
    """In rising order. A short block stays last, as the engine needs it."""
    padded = torch.nn.functional.pad(moments.diagonal(), (0, -len(moments) % width), value=math.inf)
    return padded.reshape(-1, width).sum(1).argsort(stable=True)


def quantize_in_panels(
    matrices: list[torch.Tensor], moments: torch.Tensor, form: Form, global_scale: float | None
) -> list[narrowcast.Quantized]:
    """The matrices share an input, whose `moments` are positive definite.

    With L their Cholesky factor, the error to keep small is the norm of (weights - restored) L. A
    panel's columns of that depend only on the panel and on those to its right, so the panels go
    from right to left.
    """
    weights = torch.cat(matrices)
    columns, width = len(moments), form.block_shape[1]
    blocks = _blocks_by_importance(moments, width)
    order = (blocks[:, None] * width + torch.arange(width).to(blocks)).flatten()[:columns]
    lower = torch.linalg.cholesky(moments[order[:, None], order])
    step = -(-columns // (_PANELS * _WIDEST_BLOCK)) * _WIDEST_BLOCK
    errors, restored = torch.empty_like(weights), torch.empty_like(weights)
    panels: list[narrowcast.Quantized] = []
    for first in reversed(range(0, columns, step)):
        own, done = slice(first, first + step), slice(first + step, None)
        wanted, factor = weights[:, order[own]], lower[own, own]
        owed = errors[:, done] @ lower[done, own]
        corrected = wanted + torch.linalg.solve_triangular(factor, owed, upper=False, left=False)
        panel = narrowcast.quantize(
            corrected, importance=factor @ factor.T, global_scale=global_scale, **asdict(form)
        )
        got = narrowcast.dequantize(panel, "float32")
        errors[:, own], restored[:, order[own]] = wanted - got, got
        panels.insert(0, panel)

    heights = [len(matrix) for matrix in matrices]

    def by_matrix(part: str, dtype: str) -> list[Any]:
        """torch can neither join nor index the narrow types."""
        if getattr(panels[0], part) is None:
            return [None] * len(matrices)
        floats = [narrowcast.convert(getattr(panel, part), "float32") for panel in panels]
        ordered = torch.cat(floats, 1)[:, blocks.argsort()]
        return [narrowcast.convert(rows, dtype) for rows in ordered.split(heights)]

    scales, zero_points = by_matrix("scale", form.scale_dtype), by_matrix("zero_point", form.dtype)
    # Each restored number is a code times its scale, so this finds the same codes again.
    return [
        narrowcast.quantize(
            rows,
            dtype=form.dtype,
            block_shape=form.block_shape,
            scale=scale,
            zero_point=zero_point,
            global_scale=global_scale,
        )
        for rows, scale, zero_point in zip(
            restored.split(heights), scales, zero_points, strict=True
        )
    ]
