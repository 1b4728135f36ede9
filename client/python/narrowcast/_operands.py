"""Tells the kinds of tensor apart, and takes any of them in as NumPy.

It imports no array library but NumPy: whoever has such a tensor has done so.
"""

import sys
from typing import Any

import numpy as np

from narrowcast._dtypes import Array, name_of, numpy_type, to_bytes
from narrowcast._errors import InvalidArgumentError
from narrowcast._packed import Packed

Shape = tuple[int, ...]

_DLPACK_CUDA_DEVICES = (2, 13)  # Device memory, and managed memory.


def is_torch(x: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def is_cupy(x: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(x, cupy.ndarray)


def storage_of(x: Any) -> Any:
    return x.data if isinstance(x, Packed) else x


def is_cuda(x: Any) -> bool:
    """Whether it is a torch tensor on a GPU."""
    return is_torch(storage_of(x)) and storage_of(x).is_cuda


def dlpack_gpu(x: Any) -> int | None:
    """The ordinal of the GPU that a DLPack array lies on."""
    if not hasattr(x, "__dlpack_device__"):
        return None
    try:
        device, ordinal = x.__dlpack_device__()
    except Exception as failure:  # Each library has its own, for one that is sharded or traced.
        raise InvalidArgumentError(f"the array is not on one device: {failure}") from None
    return int(ordinal) if device in _DLPACK_CUDA_DEVICES else None


def shape_of(x: Any) -> Shape:
    """A scalar counts as one element."""
    return tuple(x.shape) or (1,)


def torch_type(name: str) -> Any:
    dtype = getattr(sys.modules["torch"], name, None)
    if dtype is None:
        raise InvalidArgumentError(f"this release of torch has no {name}; pass a NumPy array")
    return dtype


def checked_torch(x: Any) -> Any:
    """The tensor, if its elements lie in memory. One of float4_e2m1fn_x2 becomes a Packed."""
    torch = sys.modules["torch"]
    if x.layout is not torch.strided or x.is_nested:
        raise InvalidArgumentError("a sparse or nested tensor has no dense elements; convert it")
    if not has_memory(x):
        raise InvalidArgumentError(f"this {type(x).__name__} on {x.device} has no data of its own")
    return unpaired(x)


def has_memory(x: Any) -> bool:
    """FSDP frees a tensor's storage and keeps its views, whose addresses are then mere offsets."""
    if x.is_meta or hasattr(x, "fake_mode"):
        return False
    try:
        return bool(x.numel() == 0 or x.data_ptr() not in (0, x.storage_offset() * x.itemsize))
    except RuntimeError:  # It stands for a tensor in a transform such as vmap.
        return False


def unpaired(x: Any) -> Any:
    torch = sys.modules["torch"]
    if x.dtype is not getattr(torch, "float4_e2m1fn_x2", None):
        return x
    *outer, pairs = shape_of(x)
    return Packed(x.view(torch.uint8).reshape(-1), "float4_e2m1fn", (*outer, 2 * pairs))


def _from_pandas(frame: Any) -> Any:
    """NumPy would see the columns of a nullable type as objects."""
    types = frame.dtypes if frame.ndim > 1 else [frame.dtype]
    plain = [getattr(each, "numpy_dtype", each) for each in types]
    if not plain or not all(isinstance(each, np.dtype) and each.kind in "biuf" for each in plain):
        return frame
    if not any(hasattr(each, "numpy_dtype") for each in types):
        return frame
    dtype = np.result_type(*plain)
    if dtype.kind == "f":
        return frame.to_numpy(dtype, na_value=np.nan)
    if frame.isna().to_numpy().any():
        raise InvalidArgumentError(f"{dtype} has no NaN for the missing values; call fillna first")
    return frame.to_numpy(dtype)


def as_numpy(x: Any) -> Array:
    """A view, in the tensor's own strides and byte order, wherever that is possible."""
    if is_torch(x):
        x = checked_torch(x)
    if isinstance(x, Packed):
        return x.unpack()
    if is_torch(x):
        dtype = numpy_type(name_of(x.dtype))
        integers = x.detach().resolve_neg().view(torch_type(f"int{8 * dtype.itemsize}"))
        viewed: Array = integers.cpu().numpy().view(dtype)
        return viewed
    if isinstance(x, np.ma.MaskedArray):
        raise InvalidArgumentError("a masked array would lose its mask; pass x.filled(value)")
    if hasattr(x, "to_numpy") and hasattr(x, "dtypes"):
        x = _from_pandas(x)
    only_dlpack = hasattr(x, "__dlpack__") and not hasattr(x, "__array__")
    try:
        array: Array = (
            x.get() if is_cupy(x) else np.from_dlpack(x) if only_dlpack else np.asarray(x)
        )
    except (BufferError, RuntimeError, TypeError, ValueError) as failure:
        raise InvalidArgumentError(f"this {type(x).__name__} is no array: {failure}") from None
    if array.dtype == object:
        raise InvalidArgumentError(f"this {type(x).__name__} is no array of numbers")
    name_of(array.dtype)
    return array


def pack(array: Any) -> Packed:
    """The array's elements at their real size. A torch tensor gives torch bytes, on its device."""
    if is_torch(array):
        array = checked_torch(array)
    if isinstance(array, Packed):
        return array
    values = as_numpy(array)
    data: Any = to_bytes(values)
    if is_torch(array):
        data = sys.modules["torch"].from_numpy(data).to(array.device)
    return Packed(data, name_of(values.dtype), values.shape)


def fill(out: Any, values: Any) -> None:
    """Copies into a tensor of the same type and shape, which may be strided, or be packed where
    the other is not."""
    if isinstance(out, Packed):
        out.data[...] = pack(values).data
    elif is_cuda(out) or is_cupy(out) or (is_torch(out) and is_torch(values)):
        out[...] = values
    else:
        as_numpy(out)[...] = as_numpy(values)
