"""The search and error feedback in NumPy, from their definition in docs/quantization.md."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

F = np.float32
E2M1 = ml_dtypes.float4_e2m1fn


def in_order(terms, axis):
    """A sum from first to last."""
    return np.add.accumulate(terms, axis, F).take(-1, axis)


@dataclass
class Grid:
    """The values of a target type."""

    lowest: float
    highest: float
    integers: bool

    @staticmethod
    def of(dtype):
        if dtype == "float4_e2m1fn":
            return Grid(F(-6), F(6), False)
        info = ml_dtypes.iinfo(dtype)
        return Grid(F(info.min), F(info.max), True)

    def nearest(self, y, zero=0):
        """Less the zero point."""
        if self.integers:
            return np.clip(np.rint(y), self.lowest - zero, self.highest - zero)
        return np.where(np.isnan(y), y, np.clip(y, -6, 6).astype(E2M1).astype(F))


def candidates(blocks, plain, grid, rule):
    """Each is a scale in its own type, and the zero points to try it with, for every block."""
    kind, none = plain.dtype, np.zeros(plain.shape, F)
    if rule == "nvfp4" or rule.startswith("mx"):
        reach, least, most = (8, 1, 126) if rule == "nvfp4" else (1, 0, 254)
        for step in range(-reach, reach + 1):
            codes = np.clip(plain.view(np.uint8).astype(int) + step, least, most)
            yield codes.astype(np.uint8).view(kind), [none]
        return
    step = F(3 / 128 if grid.highest - grid.lowest < 255 else 1 / 256)
    info = ml_dtypes.finfo(kind)
    finite = np.where(np.isfinite(blocks), blocks, F(0))
    middle = F(0.5) * finite.max(-1, initial=0) + F(0.5) * finite.min(-1, initial=0)
    for steps in range(2, -14, -1) if rule == "minmax" else range(7, -17, -1):
        wanted = plain.astype(F) * (1 + F(steps) * step)
        scale = np.clip(wanted, F(info.smallest_subnormal), F(info.max)).astype(kind)
        if rule == "minmax":
            centred = F(0.5) * (grid.lowest + grid.highest) - middle / scale.astype(F)
            zero = np.rint(np.clip(centred, grid.lowest + 1, grid.highest - 1))
            yield scale, [zero + F(shift) for shift in (-1, 0, 1)]
        else:
            yield scale, [none]


def is_finite_in(source, values):
    return np.isfinite(values.astype(source).astype(F))


def lowered(scale, reach, top, source):
    """The largest scale, up to this one, under which `reach` dequantizes to a finite `source`."""
    codes = scale.view(f"u{scale.itemsize}")

    def fits(code):
        return is_finite_in(
            source, code.astype(codes.dtype).view(scale.dtype).astype(F) * top * reach
        )

    low = np.where(fits(codes), codes, np.minimum(codes, 1)).astype(np.int64)
    high = codes.astype(np.int64)
    while (high - low > 1).any():
        middle = (low + high) // 2
        low, high = np.where(fits(middle), (middle, high), (low, middle))
    return low.astype(codes.dtype).view(scale.dtype)


def in_blocks(x, width):
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % width)])
    return padded.reshape(*x.shape[:-1], -1, width)


def search(x, plain, grid, rule, diagonal, source):
    """`plain` is the Quantized that the rule alone gives."""
    width = plain.block_shape[-1]
    top = F(1) if plain.global_scale is None else plain.global_scale[0]
    blocks, weights = in_blocks(x, width), in_blocks(diagonal, width)
    largest = weights.max(-1, keepdims=True)
    weights = np.where(largest > 0, weights / largest, F(1))
    unit = plain.scale.astype(F) * top

    def error(scale, zero):
        ratio = (unit / (scale.astype(F) * top))[..., None]
        y = blocks / unit[..., None] * ratio
        miss = grid.nearest(y, zero[..., None]) - y
        sums = in_order(in_blocks(miss * miss * weights, 16), -1)
        while sums.shape[-1] > 1:
            sums = sums[..., ::2] + sums[..., 1::2]
        return (sums / (ratio * ratio))[..., 0]

    best = plain.scale.copy()
    best_zero = np.zeros(best.shape, F) if plain.zero_point is None else plain.zero_point.astype(F)
    least = error(best, best_zero)
    for wanted, zeros in candidates(blocks, plain.scale, grid, rule):
        reach = np.maximum(grid.highest - zeros[0], zeros[-1] - grid.lowest)
        scale = lowered(wanted, reach, top, source)
        variants = [(scale, zero) for zero in zeros]
        if rule == "absmax" and -128 < grid.lowest < 0:
            variants.append((-scale, zeros[0]))
        for signed, zero in variants:
            own = error(signed, zero)
            wins = own < least
            best[wins], best_zero[wins], least[wins] = signed[wins], zero[wins], own[wins]
    return best, best_zero


def plus_product(total, a, b, width):
    """In a window of over 128 columns it is fused. The product is exact in float64, and a sum that
    is rounded to odd there rounds to float32 as the exact one would."""
    if width <= 128:
        return total + a * b
    product, total = a.astype(np.float64) * b, total.astype(np.float64)
    near = product + total
    part = near - product
    lost = (product - (near - part)) + (total - part)
    moves = np.isfinite(near) & (lost != 0) & (near.view(np.int64) % 2 == 0)
    return np.where(moves, np.nextafter(near, np.copysign(np.inf, lost)), near).astype(F)


def factor(moments):
    """The order of the columns, U, and what each column's squared residual counts for."""
    order = np.argsort(-moments.diagonal(), kind="stable")
    h = (np.triu(moments) + np.triu(moments, 1).T)[np.ix_(order, order)]
    largest = h[0, 0]
    h = h / largest
    damping = F(0.01) * (in_order(h.diagonal(), 0) / F(len(h)))
    h[np.diag_indices(len(h))] += damping
    u = np.zeros_like(h)
    for k in reversed(range(len(h))):
        if not h[k, k] >= F(0.5) * damping:
            return order, np.zeros_like(h), moments.diagonal()[order].astype(np.float64)
        u[:k, k] = h[:k, k] / h[k, k]
        h[:k, :k] = plus_product(h[:k, :k], -u[:k, k, None], h[None, :k, k], len(h))
    return order, u, h.diagonal().astype(np.float64) * largest


def round_in_order(x, scale, zero, grid, u, weights, source, feeds):
    """The values that are rounded, and each row's noise. The columns are in order already."""
    sums, noise = x.copy(), np.zeros(len(x))
    rounded = sums if feeds else x
    for k, weight in enumerate(weights):
        restored = grid.nearest(rounded[:, k] / scale[:, k], zero[:, k]) * scale[:, k]
        error = x[:, k] - restored
        error = np.where(np.isfinite(error) & np.isfinite(rounded[:, k]), error, F(0))
        sums[:, k + 1 :] = plus_product(sums[:, k + 1 :], error[:, None], u[k, k + 1 :], len(u))
        residual = np.where(is_finite_in(source, restored), sums[:, k] - restored, np.inf)
        counts = np.isfinite(x[:, k]) & np.isfinite(scale[:, k])
        noise += np.square(np.where(counts, residual, 0), dtype=np.float64) * weight
    return rounded, noise


def feed_back(x, scale, zero, grid, moments, source):
    """The values that are rounded. The scales and zero points have an entry for each element."""
    values, window = x.copy(), moments.shape[-1]
    for index, start in enumerate(range(0, x.shape[1], window)):
        width = min(window, x.shape[1] - start)
        order, u, weights = factor(moments[index, :width, :width])
        columns = start + order
        own = x[:, columns], scale[:, columns], zero[:, columns], grid, u, weights, source
        (_, noise_alone), (fed, noise_fed) = (
            round_in_order(*own, feeds) for feeds in (False, True)
        )
        values[:, columns] = np.where((noise_fed < noise_alone)[:, None], fed, x[:, columns])
    return values


def quantize(x, plain, dtype, rule, importance=None):
    """Of a matrix: its scales, its zero points, and the elements as float32, or NaN if they are."""
    x, source, grid = x.astype(F), x.dtype, Grid.of(dtype)
    columns = x.shape[1]
    if importance is not None and importance.ndim == 2:
        importance = importance[None]
    diagonal = np.ones(columns, F) if importance is None else importance
    if diagonal.ndim == 3:
        diagonal = importance.diagonal(axis1=1, axis2=2).reshape(-1)[:columns]
    with np.errstate(all="ignore"):
        scale, zero = search(x, plain, grid, rule, diagonal, source)
        top = F(1) if plain.global_scale is None else plain.global_scale[0]
        own, own_zero = (
            each.repeat(plain.block_shape[-1], 1)[:, :columns]
            for each in (scale.astype(F) * top, zero)
        )
        if importance is not None and importance.ndim == 3:
            x = feed_back(x, own, own_zero, grid, importance, source)
        return scale, zero, grid.nearest(x / own, own_zero) + own_zero
