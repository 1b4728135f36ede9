"""Converts a CUDA tensor where it lies, through CUDA IPC."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

from narrowcast._errors import Error
from narrowcast._operands import storage_of
from narrowcast._remote.call import Call
from narrowcast._remote.regions import Region, Regions
from narrowcast._wire import ConvertResponse, Message, ShareRegionRequest

_IPC_HANDLE_BYTES = 64
_CLOSING_SECONDS = 10


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _export(regions: Regions, tensor: Any, call: Call) -> Region:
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
    return Region(regions.channels, request, base.value, call)


@contextmanager
def shared(regions: Regions, tensor: Any, call: Call) -> Iterator[None]:
    region = _export(regions, tensor, call)
    regions.add(region)
    try:
        yield
    finally:
        regions.remove(region)
        region.close(_CLOSING_SECONDS)


def callers_stream() -> AbstractContextManager[Any]:
    """Gives another thread this one's CUDA stream, so that it waits for the right work."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return nullcontext()
    stream: AbstractContextManager[Any] = cuda.stream(cuda.current_stream())
    return stream


def exchange(regions: Regions, request: Message, x: Any, out: Any, call: Call) -> Message:
    """`out` is contiguous. It is written by the time that this returns."""
    source, target = storage_of(x).detach().resolve_neg().contiguous(), storage_of(out)
    # Not added to `regions`, since another thread must not use what ends with this call.
    own: list[Region] = []
    lent: list[tuple[Region, Any]] = []
    try:
        for tensor, field in ((source, request.input.region), (target, request.output_region)):
            place = tensor.data_ptr(), tensor.numel() * tensor.element_size()
            region = regions.find(*place) or next((r for r in own if r.span(*place)), None)
            if region is None:
                own.append(region := _export(regions, tensor, call))
            field.CopyFrom(region.span(*place))
            lent.append((region, tensor))
        sys.modules["torch"].cuda.current_stream(source.device).synchronize()
        reply = regions.convert(request, call, own)
    except BaseException:
        # torch must not hand these out again while the server may still read or write them.
        for region, tensor in lent:
            region.keep_until_unused(tensor)
        for region in own:
            region.release()
        raise
    for region in own:
        region.close(call.time_left())
    return ConvertResponse.FromString(reply)
