"""Memory that a server on this machine reads and writes in place."""

import mmap
import os
import queue
import secrets
import stat
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from narrowcast._channels import Call, Channels
from narrowcast._dtypes import Array
from narrowcast._errors import Error
from narrowcast._wire import SERVICE, Message, RegionSpan, ShareRegionRequest, ShareRegionResponse


class Region:
    """It lasts as long as its ShareRegion call."""

    def __init__(self, channels: Channels, request: Message, address: int) -> None:
        if len(channels.servers) > 1:
            raise Error("a region is one server's, but there are several", "FAILED_PRECONDITION")
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._requests.put(request.SerializeToString())
        share = channels.pick().stream_stream(SERVICE + "ShareRegion")
        call = Call(None)
        self._call = share(iter(self._requests.get, None), metadata=call.metadata)
        try:
            response = ShareRegionResponse.FromString(next(self._call))
        except grpc.RpcError as failure:
            self.release()
            raise channels.translate(failure, call) from None
        self.address, self.size, self._handle = address, response.size, response.handle

    def span(self, address: int, length: int) -> Message | None:
        """None unless the region holds those bytes."""
        offset = address - self.address
        if offset < 0 or offset + length > self.size:
            return None
        return RegionSpan(handle=self._handle, offset=offset, length=length)

    @property
    def ended(self) -> bool:
        return bool(self._call.done())

    def release(self) -> None:
        """It does not wait, so a finalizer may call it."""
        self._requests.put(None)

    def close(self) -> None:
        self.release()
        with suppress(grpc.RpcError):
            next(self._call, None)


class Regions:
    """The regions that one client keeps, by address. Thread-safe."""

    def __init__(self, channels: Channels) -> None:
        self.channels = channels
        self._lock = threading.RLock()  # A finalizer may run while its own thread holds it.
        self._regions: list[Region] = []

    def add(self, region: Region) -> None:
        with self._lock:
            self._regions.append(region)

    def remove(self, region: Region) -> None:
        with self._lock:
            self._regions.remove(region)
        region.release()

    def span(self, address: int, length: int) -> Message | None:
        with self._lock:
            regions = list(self._regions)
        spans = (region.span(address, length) for region in regions if not region.ended)
        return next((span for span in spans if span is not None), None)

    def allocate(self, directory: str, size: int) -> Array:
        """Bytes of zeros, which stay shared for as long as any view of them lives."""
        if not directory:
            raise Error(
                "shared memory needs a server that was started with --region_dir, on a Unix socket",
                "FAILED_PRECONDITION",
            )
        path = Path(directory, f"narrowcast-{secrets.token_hex(16)}")
        file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            # A set-group-ID directory is how an operator lets a server of another user in.
            if path.parent.stat().st_mode & stat.S_ISGID:
                os.fchmod(file, 0o660)
            # Takes the pages now, since a full file system would otherwise show as SIGBUS.
            os.posix_fallocate(file, 0, size)
            array: Any = np.frombuffer(mmap.mmap(file, size), np.uint8)
            region = Region(
                self.channels, ShareRegionRequest(file_name=path.name), array.ctypes.data
            )
        finally:
            path.unlink()
            os.close(file)
        self.add(region)
        weakref.finalize(array, self.remove, region)
        allocated: Array = array
        return allocated
