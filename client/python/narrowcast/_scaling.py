"""Named schemes, and the checks of scales that must come before a tensor is cut up."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from narrowcast._dtypes import Array
from narrowcast._errors import InvalidArgumentError, unknown_name
from narrowcast._operands import Shape, as_numpy
from narrowcast._wire import TABLES

_WIDEST_WINDOW = 128


@dataclass(frozen=True)
class Scheme:
    dtype: str
    rule: str
    last_block: Shape = ()
    """The block along the last dimensions. It is 1 along the others."""
    per_channel: bool = False

    def block_shape(self, rank: int) -> Shape:
        if self.per_channel and rank > 1:
            return (1,) + (-1,) * (rank - 1)
        return ((1,) * rank + self.last_block)[-rank:] if self.last_block else ()


SCHEMES: Mapping[str, Scheme] = MappingProxyType(
    {
        row["name"]: Scheme(row["dtype"], row["rule"], tuple(row["last_block"]), row["per_channel"])
        for row in TABLES["schemes"]
    }
)


def find_scheme(name: str) -> Scheme:
    if (scheme := SCHEMES.get(str(name).lower().replace("_", "-"))) is None:
        raise unknown_name("scheme", name, SCHEMES)
    return scheme


def scheme_defaults(name: str, rank: int) -> tuple[str, str, Shape]:
    """Its dtype, its rule and its block shape."""
    scheme = find_scheme(name)
    return scheme.dtype, scheme.rule, scheme.block_shape(rank)


def resolve_block(shape: Shape, block_shape: Sequence[int]) -> Shape:
    """With an entry for each dimension, each -1 or positive."""
    try:
        block = tuple(map(operator.index, block_shape)) or (-1,) * len(shape)
    except TypeError:
        raise InvalidArgumentError(f"block_shape {block_shape!r} is no list of integers") from None
    if len(block) != len(shape) or not all(size == -1 or 0 < size < 2**63 for size in block):
        raise InvalidArgumentError(
            f"block_shape {list(block)} must be empty, or have an entry that is -1 or positive "
            f"for each dimension of shape {list(shape)}"
        )
    return block


def scale_shape(shape: Shape, block: Shape) -> Shape:
    return tuple(1 if b < 0 else -(-size // b) for size, b in zip(shape, block, strict=True))


def per_block(name: str, values: Any, wanted: Shape) -> Array:
    """Takes the shapes that the engine does: `wanted`, flat, or with 1s added or left out."""
    array = as_numpy(values)
    shorter, longer = sorted((array.shape, wanted), key=len)
    rest = iter(longer)
    same = all(extent in rest for extent in shorter)  # In order, so that no 1 has moved.
    if array.size != math.prod(wanted) or not (same or array.ndim == 1):
        raise InvalidArgumentError(
            f"{name} has shape {list(array.shape)}, but needs {list(wanted)}"
        )
    return array.reshape(wanted)


def as_float32(values: Any) -> Array:
    with np.errstate(over="ignore"):  # The engine refuses the infinity, and names it.
        return as_numpy(values).astype(np.float32)


@dataclass(slots=True)
class Scaling:
    """A request's scaling, with its tensors as the caller gave them."""

    quantizes: bool
    block: Shape
    rule: str | None
    scale_dtype: str | None
    scale: Any
    zero_point: Any
    global_scale: Any
    value_range: Sequence[Any] | None = None
    search: bool = False
    """True if there is importance."""
    importance: Any = None

    @staticmethod
    def of_quantized(q: Any, shape: Shape) -> "Scaling":
        """What dequantizes a Quantized whose values have this shape."""
        block = resolve_block(shape, q.block_shape)
        return Scaling(False, block, None, None, q.scale, q.zero_point, q.global_scale)

    def has_wide_window(self, shape: Shape) -> bool:
        """Whether errors are fed along whole rows that are wider than any other window."""
        columns = shape[-1]
        if self.importance is None or columns <= _WIDEST_WINDOW:
            return False
        return tuple(np.shape(self.importance)) in ((columns, columns), (1, columns, columns))

    def on_host(self, shape: Shape) -> dict[str, Array]:
        """The given tensors by field name. All but global_scale have an entry for each block."""
        blocks, arrays = scale_shape(shape, self.block), {}
        if self.scale is not None:
            # Python's own numbers are float64 or int64, which no scale is.
            array = as_numpy(self.scale)
            array = as_float32(array) if array.itemsize == 8 else array
            arrays["scale"] = per_block("scale", array, blocks)
        if self.zero_point is not None:
            arrays["zero_point"] = per_block("zero_point", self.zero_point, blocks)
        if self.global_scale is not None:
            arrays["global_scale"] = np.atleast_1d(as_float32(self.global_scale))
        if self.value_range is not None:
            if not hasattr(self.value_range, "__len__") or len(self.value_range) != 2:
                raise InvalidArgumentError("value_range must be a pair: (lowest, highest)")
            ends = [as_float32(end) for end in self.value_range]
            ends = [
                per_block("value_range", e, blocks) if e.ndim else np.full(blocks, e) for e in ends
            ]
            arrays["range"] = np.stack(ends, axis=-1)
        return arrays
