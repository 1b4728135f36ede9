"""The libraries whose tensors go in, and which get their results back as tensors of their own."""

import math
import secrets
import sys
from functools import cache
from typing import Any

import numpy as np

from narrowcast._dtypes import Array, bits_of, byte_size, name_of, numpy_type, to_bytes
from narrowcast._engine import engine
from narrowcast._errors import InvalidArgumentError
from narrowcast._operands import (
    Shape,
    as_numpy,
    checked_torch,
    dlpack_gpu,
    is_cupy,
    is_torch,
    pack,
    storage_of,
    torch_type,
)
from narrowcast._packed import Packed
from narrowcast._results import allow_in_torch_load


class Kind:
    """One library's tensors on one device. This base class is NumPy's."""

    gpu: int | None = None
    """The GPU's ordinal."""
    has_streams = True
    """Whether the library orders its work on a GPU by a stream that we can join."""
    is_traced = False
    """Whether its tensors go through torch's operators."""

    def draw_seed(self, x: Any) -> Any:
        return secrets.randbits(64)

    def adopt(self, x: Any) -> Any:
        """What a caller passed, as something with a `shape` and a `dtype`."""
        if type(x) is np.ndarray:
            return x
        return x.on_host() if isinstance(x, Packed) else as_numpy(x)

    def wrap(self, array: Array) -> Any:
        """A result that was made as NumPy, in this kind."""
        return array

    def empty(self, shape: Shape, dtype: str) -> Any:
        """For the engine to write. It is a Packed if the library cannot hold it as it is."""
        if self._holds(dtype):
            return self._allocate(shape, dtype)
        return Packed(self._allocate((byte_size(dtype, math.prod(shape)),), "uint8"), dtype, shape)

    def finish(self, written: Any) -> Any:
        """What `empty` gave, as the caller is to get it."""
        return self.wrap(written.unpack() if isinstance(written, Packed) else written)

    def dense(self, storage: Any) -> Any:
        """With its elements packed and in order: the same object if they already are."""
        dtype = storage.dtype
        if storage.flags.c_contiguous and dtype.isnative and bits_of(name_of(dtype)) >= 8:
            return storage
        return to_bytes(storage)

    def address(self, dense: Any) -> int:
        return engine.address_of(dense)

    def stream(self) -> int:
        return 0

    def synchronize(self) -> None:
        """Waits for all of the GPU's streams, since a graph may be replayed on any."""

    def is_capturing(self) -> bool:
        return False

    def _holds(self, dtype: str) -> bool:
        return bits_of(dtype) >= 8

    def _allocate(self, shape: Shape, dtype: str) -> Any:
        return np.empty(shape, numpy_type(dtype))


class _ArrayApiKind(Kind):
    """A library of the array API standard, such as JAX, on the CPU. NumPy views its arrays."""

    def __init__(self, example: Any) -> None:
        self._library, self._device = example.__array_namespace__(), example.device

    def wrap(self, array: Array) -> Any:
        return self._make(self._library.asarray, array, array.dtype.name)

    def _make(self, function: Any, argument: Any, dtype: str) -> Any:
        wanted = getattr(self._library, dtype, None)
        result = None if wanted is None else function(argument, dtype=wanted, device=self._device)
        # JAX gives a 32-bit type in place of a 64-bit one, unless it is told to allow those.
        if result is None or result.dtype != wanted:
            raise InvalidArgumentError(f"{self._library.__name__} cannot hold {dtype}")
        return result


class _ArrayApiGpuKind(_ArrayApiKind):
    """The same on a GPU, through DLPack. Work goes on CUDA's default stream, and is waited for."""

    has_streams = False
    _DEFAULT_STREAM = 1  # As both DLPack and CUDA number it.

    def __init__(self, example: Any, gpu: int) -> None:
        super().__init__(example)
        self.gpu = gpu

    def adopt(self, x: Any) -> Any:
        return x

    def finish(self, written: Any) -> Any:
        return written

    def dense(self, storage: Any) -> Any:
        if bits_of(name_of(storage.dtype)) < 8:
            return self.wrap(pack(storage).data)
        return storage

    def address(self, dense: Any) -> int:
        address, strides = engine.read_dlpack(dense.__dlpack__(stream=self._DEFAULT_STREAM))
        for axis, stride in enumerate(strides):
            if (
                dense.size > 0
                and dense.shape[axis] > 1
                and stride != math.prod(dense.shape[axis + 1 :])
            ):
                raise InvalidArgumentError("the array is not contiguous; pass a copy that is")
        return address

    def stream(self) -> int:
        return self._DEFAULT_STREAM

    def _allocate(self, shape: Shape, dtype: str) -> Any:
        return self._make(self._library.empty, shape, dtype)


def draw_in_torch(x: Any) -> Any:
    """From the generator of the tensor's device. In a CUDA graph, each replay draws anew."""
    return sys.modules["torch"].randint(2**63 - 1, (1,), device=storage_of(x).device)


class _TorchKind(Kind):
    def __init__(self, device: Any) -> None:
        self._torch, self._device = sys.modules["torch"], device
        self.gpu = device.index if device.type == "cuda" else None
        self._reachable = device.type in ("cpu", "cuda")
        allow_in_torch_load()

    def draw_seed(self, x: Any) -> Any:
        return draw_in_torch(x)

    def adopt(self, x: Any) -> Any:
        return x if isinstance(x, Packed) else checked_torch(x)

    def wrap(self, array: Array) -> Any:
        name = array.dtype.name
        if bits_of(name) < 8:
            return Packed(self.wrap(to_bytes(array)), name, array.shape)
        tensor = self._torch.from_numpy(array.view(f"int{8 * array.itemsize}"))
        return tensor.view(torch_type(name)).to(self._device)

    def finish(self, written: Any) -> Any:
        return written

    def dense(self, storage: Any) -> Any:
        if not self._reachable:
            raise InvalidArgumentError(f"the tensor is on {self._device}; move it to the CPU")
        if bits_of(name_of(storage.dtype)) < 8:
            return pack(storage).data
        if storage.is_contiguous() and not storage.is_neg():
            return storage
        return storage.detach().resolve_neg().contiguous()

    def address(self, dense: Any) -> int:
        address: int = dense.data_ptr()
        return address

    def stream(self) -> int:
        # The public way makes a Stream, which takes as long as a launch.
        stream: int = self._torch._C._cuda_getCurrentRawStream(self.gpu)
        return stream

    def synchronize(self) -> None:
        if self.gpu is not None:
            self._torch.cuda.synchronize(self.gpu)

    def is_capturing(self) -> bool:
        return bool(self._torch.cuda.is_current_stream_capturing())

    def _allocate(self, shape: Shape, dtype: str) -> Any:
        return self._torch.empty(shape, dtype=torch_type(dtype), device=self._device)


class _CupyKind(Kind):
    def __init__(self, ordinal: int) -> None:
        self._cupy, self.gpu = sys.modules["cupy"], ordinal

    def adopt(self, x: Any) -> Any:
        return x

    def wrap(self, array: Array) -> Any:
        with self._cupy.cuda.Device(self.gpu):
            return self._cupy.asarray(array)

    def finish(self, written: Any) -> Any:
        return written

    def dense(self, storage: Any) -> Any:
        with storage.device:
            return storage if storage.flags.c_contiguous else self._cupy.ascontiguousarray(storage)

    def address(self, dense: Any) -> int:
        address: int = dense.data.ptr
        return address

    def stream(self) -> int:
        stream: int = self._cupy.cuda.get_current_stream(self.gpu).ptr
        return stream

    def synchronize(self) -> None:
        self._cupy.cuda.Device(self.gpu).synchronize()

    def is_capturing(self) -> bool:
        return bool(self._cupy.cuda.get_current_stream(self.gpu).is_capturing())

    def _holds(self, dtype: str) -> bool:
        return hasattr(np, dtype) or dtype == "bfloat16"

    def _allocate(self, shape: Shape, dtype: str) -> Any:
        with self._cupy.cuda.Device(self.gpu):
            return self._cupy.empty(shape, numpy_type(dtype))


NUMPY = Kind()
torch_kind = cache(_TorchKind)


def on_torch_device(x: Any, device: Any) -> Any:
    import torch

    if isinstance(x, Packed):
        return Packed(on_torch_device(x.data, device), x.dtype, x.shape)
    if is_torch(x):
        return x.to(device)
    return torch_kind(torch.empty(0, device=device).device).wrap(as_numpy(x).copy())


def numpy_or_torch(x: Any) -> Kind:
    """The kinds that a server's results come back in."""
    storage = storage_of(x)
    return torch_kind(storage.device) if is_torch(storage) else NUMPY


def kind_of(x: Any) -> Kind:
    storage = storage_of(x)
    if isinstance(storage, np.ndarray | np.generic):
        return NUMPY
    if is_torch(storage):
        return torch_kind(storage.device)
    if is_cupy(storage):
        return _CupyKind(storage.device.id)
    gpu = dlpack_gpu(storage)
    if hasattr(storage, "__array_namespace__") and hasattr(storage, "device"):
        return _ArrayApiKind(storage) if gpu is None else _ArrayApiGpuKind(storage, gpu)
    if gpu is not None:
        raise InvalidArgumentError(
            f"{type(storage).__name__} has no __array_namespace__ to make a result with; pass "
            "torch.from_dlpack(x)"
        )
    return NUMPY
