"""What calls return besides tensors."""

import math
from dataclasses import dataclass
from typing import Any

from narrowcast._dtypes import byte_size, name_of


@dataclass(frozen=True)
class Counts:
    overflow: int = 0
    """Elements that lay outside the target's range once they were rounded."""
    nan: int = 0


@dataclass(frozen=True)
class QuantizationError:
    """How the dequantized values differ from the input. It is a measure, not an exception."""

    max_abs_error: float
    snr_db: float


@dataclass(frozen=True, eq=False)
class Quantized:
    """A tensor with its scales, all of the input's kind. You may also build one yourself."""

    values: Any
    scale: Any
    block_shape: tuple[int, ...] = ()
    zero_point: Any = None
    global_scale: Any = None
    source_dtype: str = "float32"
    """What `dequantize` gives unless it is told otherwise."""
    counts: Counts = Counts()
    error: QuantizationError | None = None

    @property
    def nbytes(self) -> int:
        """The size of the values and scales once they are packed."""
        parts = (self.values, self.scale, self.zero_point, self.global_scale)
        return sum(byte_size(name_of(p.dtype), math.prod(p.shape)) for p in parts if p is not None)
