"""Tensors of the types under 8 bits, at their real size."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from narrowcast._dtypes import Array, byte_size, from_bytes, name_of
from narrowcast._errors import InvalidArgumentError


@dataclass(frozen=True, eq=False)
class Packed:
    """Elements packed over the flattened tensor, the first in the lowest bits.

    torch has no types for them, so a torch input gives one of these. Any call takes one as input.
    """

    data: Any
    """A flat uint8 array or tensor."""
    dtype: str
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", name_of(self.dtype))
        object.__setattr__(self, "shape", tuple(self.shape))
        needed = byte_size(self.dtype, math.prod(self.shape))
        if not hasattr(self.data, "dtype"):
            raise InvalidArgumentError(f"data is a {type(self.data).__name__}, not an array")
        if name_of(self.data.dtype) != "uint8" or tuple(self.data.shape) != (needed,):
            raise InvalidArgumentError(
                f"data is {self.data.dtype} of shape {list(self.data.shape)}, but shape "
                f"{list(self.shape)} of {self.dtype} needs {needed} uint8 in one dimension"
            )

    def on_host(self) -> "Packed":
        """The same, with its data in a NumPy array."""
        data = self.data
        if hasattr(data, "cpu"):  # torch
            data = data.cpu().numpy()
        elif hasattr(data, "get"):  # CuPy
            data = data.get()
        return Packed(np.ascontiguousarray(data), self.dtype, self.shape)

    def unpack(self) -> Array:
        """A NumPy array of the ml_dtypes type, which has a byte for each element."""
        return from_bytes(self.on_host().data, self.dtype, self.shape)
