"""The Triton kernel. One program converts one block of elements."""

import triton
import triton.language as tl


@triton.jit
def float_to_int_kernel(
    source: tl.tensor,
    target: tl.tensor,
    count: tl.tensor,
    sizes: tl.tuple,
    source_strides: tl.tuple,
    target_strides: tl.tuple,
    lowest: tl.constexpr,
    highest: tl.constexpr,
    rounding_up: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Sizes and strides are given innermost first."""
    index = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    inside = index < count

    outermost: tl.constexpr = len(sizes) - 1
    for axis in tl.static_range(outermost):
        position = index % sizes[axis]
        index //= sizes[axis]
        source += position * source_strides[axis]
        target += position * target_strides[axis]
    source += index * source_strides[outermost]
    target += index * target_strides[outermost]

    x = tl.load(source, mask=inside, other=0.0)
    if rounding_up:
        x = tl.floor(x + 0.5)
    # A cast out of range is undefined in Triton, so only values in range may reach it.
    above = x >= highest + 1.0
    safe = tl.where(x < highest + 1.0, tl.maximum(x, lowest + 0.0), 0.0)
    whole = tl.where(above, highest, safe.to(tl.int32))
    tl.store(target, whole.to(target.dtype.element_ty), mask=inside)
