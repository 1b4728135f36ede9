"""Takes any kind of tensor in as NumPy, and gives results back in the same kind."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from narrowcast._dtypes import Array, bits_of, name_of, numpy_type
from narrowcast._errors import InvalidArgumentError
from narrowcast._packed import Packed, pack


def is_torch(x: object) -> bool:
    """It never imports torch: whoever has a tensor has done so."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def storage_of(x: Any) -> Any:
    return x.data if isinstance(x, Packed) else x


def is_cuda(x: Any) -> bool:
    return is_torch(storage_of(x)) and storage_of(x).is_cuda


def torch_type(name: str) -> Any:
    dtype = getattr(sys.modules["torch"], name, None)
    if dtype is None:
        raise InvalidArgumentError(f"this release of torch has no {name}; pass a NumPy array")
    return dtype


def as_numpy(x: Any) -> Array:
    """A view, in the tensor's own strides and byte order, wherever that is possible."""
    if isinstance(x, Packed):
        return x.unpack()
    if is_torch(x):
        dtype = numpy_type(name_of(x.dtype))
        integers = x.detach().resolve_neg().view(torch_type(f"int{8 * dtype.itemsize}"))
        viewed: Array = integers.cpu().numpy().view(dtype)
        return viewed
    if isinstance(x, np.ma.MaskedArray):
        raise InvalidArgumentError("a masked array would lose its mask; pass x.filled(value)")
    array = np.asarray(x)
    name_of(array.dtype)
    return array


@dataclass(frozen=True)
class Kind:
    """NumPy, or torch on some device."""

    device: Any = None

    @staticmethod
    def of(x: Any) -> "Kind":
        return Kind(storage_of(x).device if is_torch(storage_of(x)) else None)

    def wrap(self, array: Array) -> Any:
        if self.device is None:
            return array
        name = array.dtype.name
        if bits_of(name) < 8:
            return Packed(self.wrap(pack(array).data), name, array.shape)
        tensor = sys.modules["torch"].from_numpy(array.view(f"int{8 * array.itemsize}"))
        return tensor.view(torch_type(name)).to(self.device)
