"""Cuts a tensor into pieces that are tensors themselves.

The pure client has no engine to do this for it.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from narrowcast._dtypes import Array
from narrowcast._operands import Shape

_TILE_ROWS = 2048


@dataclass(frozen=True)
class Piece:
    elements: tuple[slice, ...] = ()
    """Indexes the tensor."""
    blocks: tuple[slice, ...] = ()
    """Indexes its scales."""
    first_index: int = 0
    windows: slice | None = None
    """Indexes its importance, if it has only some columns of that."""


def cut(shape: Shape, block: Shape, limit: int) -> tuple[list[Piece], bool]:
    """Pieces of up to `limit` elements, and whether they hold whole blocks."""
    if math.prod(shape) <= limit:
        return [Piece()], True
    sizes = [n if b < 0 else min(b, n) for n, b in zip(shape, block, strict=True)]
    axis = next(i for i in range(len(shape)) if math.prod(shape[i + 1 :]) <= limit)
    inner, extent, size = math.prod(shape[axis + 1 :]), shape[axis], sizes[axis]
    most = limit // inner

    def runs() -> Iterator[tuple[int, int]]:
        stride = max(most // size, 1) * size
        for first in range(0, extent, stride):
            end = min(first + stride, extent)
            yield from ((start, min(start + most, end)) for start in range(first, end, most))

    pieces = []
    for row, outer in enumerate(itertools.product(*map(range, shape[:axis]))):
        for start, end in runs():
            spans = [*((i, i + 1) for i in outer), (start, end)]
            blocks = (slice(a // n, -(-b // n)) for (a, b), n in zip(spans, sizes, strict=False))
            elements = tuple(slice(*span) for span in spans)
            pieces.append(Piece(elements, tuple(blocks), (row * extent + start) * inner))
    return pieces, size <= most and math.prod(sizes[:axis]) == 1


def cut_rows(shape: Shape, limit: int) -> list[Piece]:
    """Cuts a matrix into whole rows."""
    rows, columns = shape
    down = limit // columns
    return [
        Piece(place, place, top * columns)
        for top in range(0, rows, down)
        for place in [(slice(top, top + down), slice(None))]
    ]


def cut_tiles(shape: Shape, width: int, window: int, limit: int) -> list[Piece]:
    """Cuts a matrix for a search in blocks of `width`, whose importance has windows of `window`.

    Tiles are tall and narrow, since each is sent with the importance of all its columns.
    """
    rows, columns = shape
    unit = max(width, window)
    across = min(max(limit // (min(rows, _TILE_ROWS) + 2 * window) // unit, 1) * unit, columns)
    down = max(limit // across - 2 * window, 1)
    return [
        Piece(
            (slice(top, top + down), slice(left, left + across)),
            (slice(top, top + down), slice(left // width, -(-(left + across) // width))),
            top * columns + left,
            slice(left // window, -(-(left + across) // window)),
        )
        for top in range(0, rows, down)
        for left in range(0, columns, across)
    ]


def measure(values: Array, block: Shape, finite_only: bool) -> tuple[Array, Array]:
    """The lowest and highest value in each block of a piece."""
    values = values.astype(np.float32, copy=False)
    lowest = highest = values
    with np.errstate(invalid="ignore"):
        for axis in reversed(range(values.ndim)):
            extent = values.shape[axis]
            if block[axis] < 0 or block[axis] >= extent:
                lowest, highest = lowest.min(axis, keepdims=True), highest.max(axis, keepdims=True)
            elif block[axis] > 1:
                starts = np.arange(0, extent, block[axis])
                lowest = np.minimum.reduceat(lowest, starts, axis)
                highest = np.maximum.reduceat(highest, starts, axis)
    if finite_only and not (np.isfinite(lowest).all() and np.isfinite(highest).all()):
        return measure(np.where(np.isfinite(values), values, np.float32(0)), block, False)
    return lowest, highest
