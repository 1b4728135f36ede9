"""Converts a CUDA tensor where it lies, through CUDA IPC."""

import ctypes
import math
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

from narrowcast._channels import Call
from narrowcast._dtypes import bits_of, byte_size
from narrowcast._errors import Error
from narrowcast._operands import storage_of, torch_type
from narrowcast._packed import Packed
from narrowcast._regions import Region, Regions
from narrowcast._wire import Message, ShareRegionRequest, parse_response

_IPC_HANDLE_BYTES = 64


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _export(regions: Regions, tensor: Any) -> Region:
    """Shares the whole allocation that torch cut the tensor from."""
    cuda = sys.modules["torch"].cuda
    base, size = ctypes.c_uint64(), ctypes.c_size_t()
    handle = ctypes.create_string_buffer(_IPC_HANDLE_BYTES)
    with cuda.device(tensor.device):
        cuda.current_stream().synchronize()  # Also binds the context to this thread.
        failure = _driver().cuMemGetAddressRange_v2(
            ctypes.byref(base), ctypes.byref(size), ctypes.c_uint64(tensor.data_ptr())
        ) or _driver().cuIpcGetMemHandle(handle, base)
    if failure:
        raise Error(
            f"CUDA cannot share this tensor (error {failure}); it must come from torch's default "
            "allocator, without expandable_segments",
            "FAILED_PRECONDITION",
        )
    uuid = f"GPU-{cuda.get_device_properties(tensor.device).uuid}"
    request = ShareRegionRequest(cuda={"ipc_handle": handle.raw, "device_uuid": uuid})
    return Region(regions.channels, request, base.value)


@contextmanager
def shared(regions: Regions, tensor: Any) -> Iterator[None]:
    region = _export(regions, tensor)
    regions.add(region)
    try:
        yield
    finally:
        regions.remove(region)
        region.close()


def callers_stream() -> AbstractContextManager[Any]:
    """Gives another thread this one's CUDA stream, so that it waits for the right work."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return nullcontext()
    stream: AbstractContextManager[Any] = cuda.stream(cuda.current_stream())
    return stream


def empty_like(x: Any, dtype: str) -> Any:
    new_empty = storage_of(x).new_empty
    if bits_of(dtype) >= 8:
        return new_empty(x.shape, dtype=torch_type(dtype))
    size = byte_size(dtype, math.prod(x.shape))
    return Packed(new_empty(size, dtype=torch_type("uint8")), dtype, x.shape)


def exchange(regions: Regions, request: Message, x: Any, out: Any, call: Call) -> Message:
    """`out` is contiguous. It is written by the time that this returns."""
    source, target = storage_of(x).detach().resolve_neg().contiguous(), storage_of(out)
    with ExitStack() as stack:
        # Not added to `regions`, since another thread must not use what ends with this call.
        own: list[Region] = []
        for tensor, field in ((source, request.input.region), (target, request.output_region)):
            place = tensor.data_ptr(), tensor.numel() * tensor.element_size()
            spans = [regions.span(*place), *(region.span(*place) for region in own)]
            if (span := next((s for s in spans if s is not None), None)) is None:
                own.append(_export(regions, tensor))
                stack.callback(own[-1].close)
                span = own[-1].span(*place)
            field.CopyFrom(span)
        sys.modules["torch"].cuda.current_stream(source.device).synchronize()
        return parse_response(regions.channels.call("Convert", request.SerializeToString(), call))[
            0
        ]
