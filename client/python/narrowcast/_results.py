"""What calls return besides tensors."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from narrowcast._dtypes import byte_size, name_of
from narrowcast._operands import checked_torch, is_torch
from narrowcast._packed import Packed


@dataclass(frozen=True)
class Counts:
    overflow: int = 0
    """Elements that lay outside the target's range once they were rounded."""
    nan: int = 0
    seed: int | None = field(default=None, compare=False, repr=False)
    """What a stochastic `convert` or `dequantize` used."""


LazyCounts = Counts | Callable[[], Counts]
"""Counts that lie on a GPU are fetched only when they are asked for, since that waits for it."""


def fetched(counts: LazyCounts) -> Counts:
    return counts() if callable(counts) else counts


class _CountsField:
    def __get__(self, instance: object, owner: type | None = None) -> Counts:
        return Counts() if instance is None else fetched(vars(instance)["counts"])

    def __set__(self, instance: object, counts: LazyCounts) -> None:
        vars(instance)["counts"] = counts


@dataclass(frozen=True)
class ErrorReport:
    """How the dequantized values differ from the input."""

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
    counts: _CountsField = _CountsField()
    """Counts. After an in-process call on a GPU, reading this waits for that GPU."""
    error: ErrorReport | None = None
    seed: int | None = None
    """What stochastic rounding used."""

    @property
    def nbytes(self) -> int:
        """The size of the values and scales once they are packed."""
        given = (self.values, self.scale, self.zero_point, self.global_scale)
        tensors = (checked_torch(t) if is_torch(t) else t for t in given if t is not None)
        return sum(byte_size(name_of(t.dtype), math.prod(t.shape)) for t in tensors)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "counts": self.counts}


# Results that 0.1.0 pickled name the class so.
QuantizationError = ErrorReport


def allow_in_torch_load() -> None:
    """torch.load refuses a class that it has not been told is harmless."""
    if serialization := sys.modules.get("torch.serialization"):
        stored_as = ErrorReport, f"{__name__}.QuantizationError"
        serialization.add_safe_globals([Counts, ErrorReport, Packed, Quantized, stored_as])


allow_in_torch_load()
