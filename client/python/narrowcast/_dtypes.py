"""The data types by name, and their bytes on the wire."""

import re
import sys
from functools import cache, lru_cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from narrowcast._errors import InvalidArgumentError
from narrowcast._wire import DATA_TYPES, Message

Array = NDArray[Any]


_PAIRED = "float4_e2m1fn_x2"


@lru_cache(maxsize=256, typed=True)
def _identify(dtype: Any) -> tuple[str, bool]:
    torch = sys.modules.get("torch")
    if isinstance(dtype, str):
        name = dtype
    elif torch is not None and isinstance(dtype, torch.dtype):
        name = str(dtype).removeprefix("torch.")
    else:
        name = np.dtype(dtype or "").name
    if name.startswith("void"):
        raise InvalidArgumentError(
            "the array has opaque bytes, as np.load gives for ml_dtypes' types; call .view(TYPE) "
            "on it, or store it with narrowcast.save"
        )
    paired = name == _PAIRED
    return DATA_TYPES.names[DATA_TYPES.number("float4_e2m1fn" if paired else name)], paired


def name_of(dtype: object) -> str:
    """From a name, a NumPy or ml_dtypes type, or a torch type."""
    try:
        return _identify(dtype.type if isinstance(dtype, np.dtype) else dtype)[0]
    except TypeError:
        raise InvalidArgumentError(f"{dtype!r} is not a data type") from None


def is_paired(dtype: object) -> bool:
    """Whether it is torch's type for two 4-bit floats in a byte. It has passed name_of."""
    return not isinstance(dtype, np.dtype) and _identify(dtype)[1]


@cache
def numpy_type(name: str) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, name, name)).newbyteorder("=")


_BITS = {name: int([*re.findall(r"\d+", name), 8][0]) for name in DATA_TYPES.names.values()}


def bits_of(name: str) -> int:
    return _BITS[name]


def byte_size(name: str, count: int) -> int:
    return (count * bits_of(name) + 7) // 8


def _regroup(codes: Array, from_bits: int, to_bits: int, count: int) -> Array:
    """Cuts a little-endian stream of bits into `count` groups of another size."""
    # The commonest case, in whole-array steps that NumPy vectorizes.
    if (from_bits, to_bits) == (8, 4):
        wide = codes.astype("<u2")
        wide |= wide << 4
        wide &= 0x0F0F
        return wide.view(np.uint8)[:count]
    if (from_bits, to_bits) == (4, 8) and codes.size % 2 == 0:
        pairs: Array = codes.view("<u2") & 0x0F0F
        pairs |= pairs >> 4
        return pairs.astype(np.uint8)
    word_bits = int(np.lcm(from_bits, to_bits))
    word = np.uint8 if word_bits == 8 else np.uint32
    inputs, outputs = word_bits // from_bits, word_bits // to_bits
    columns = np.pad(codes, (0, -codes.size % inputs)).reshape(-1, inputs)
    words: Array = np.zeros(len(columns), word)
    for i in range(inputs):
        words |= (columns[:, i] & (2**from_bits - 1)).astype(word) << i * from_bits
    result = np.empty((len(words), outputs), np.uint8)
    for i in range(outputs):
        result[:, i] = words >> i * to_bits & (2**to_bits - 1)
    return result.reshape(-1)[:count]


def to_bytes(array: Array) -> Array:
    """Flat uint8, packed and little-endian. It is a view if the array is already so."""
    name = name_of(array.dtype)
    flat = np.ascontiguousarray(array, numpy_type(name)).reshape(-1).view(np.uint8)
    bits = bits_of(name)
    return flat if bits >= 8 else _regroup(flat, bits, 8, byte_size(name, array.size))


def from_bytes(data: Any, name: str, shape: tuple[int, ...]) -> Array:
    flat, bits = np.frombuffer(data, np.uint8), bits_of(name)
    if bits < 8:
        flat = _regroup(flat, 8, bits, int(np.prod(shape)))
    return flat.view(numpy_type(name)).reshape(shape)


def fill_tensor(tensor: Message, array: Array) -> None:
    tensor.dtype = DATA_TYPES.number(name_of(array.dtype))
    tensor.shape[:] = array.shape or (1,)
    tensor.data = to_bytes(array).tobytes()


def read_tensor(tensor: Message) -> Array:
    return from_bytes(tensor.data, DATA_TYPES.names[tensor.dtype], tuple(tensor.shape))
