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

from narrowcast import _forks
from narrowcast._call import Call
from narrowcast._channels import Channels
from narrowcast._dtypes import Array
from narrowcast._errors import Error
from narrowcast._wire import SERVICE, Message, RegionSpan, ShareRegionRequest, ShareRegionResponse

# Memory that a server was lent and never said that it had finished with.
_never_freed: list[object] = []


class Region:
    """It lasts as long as its ShareRegion call."""

    def __init__(self, channels: Channels, request: Message, address: int, call: Call) -> None:
        if len(channels.servers) > 1:
            raise Error("a region is one server's, but there are several", "FAILED_PRECONDITION")
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._requests.put(request.SerializeToString())
        try:
            response = self._open(channels, call)
        except BaseException as failure:
            self.release()
            if isinstance(failure, grpc.RpcError | ValueError):
                channels.check_open()
                call.check_alive()
            if isinstance(failure, grpc.RpcError):
                raise channels.translate(failure, call) from None
            raise
        self.address, self.size, self._handle = address, response.size, response.handle

    def _open(self, channels: Channels, call: Call) -> Message:
        share = channels.pick(call).stream_stream(SERVICE + "ShareRegion")
        requests = iter(self._requests.get, None)
        self._call = _forks.start_rpc(lambda: share(requests, metadata=call.metadata))
        # The RPC outlasts the call, so it cannot have the call's deadline.
        alarm = threading.Timer(call.time_left() or 0, self._call.cancel)
        if call.time_left() is not None:
            alarm.start()
        try:
            with call.waiting_for(self._call):
                return ShareRegionResponse.FromString(next(self._call))
        finally:
            alarm.cancel()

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

    def close(self, timeout: float | None) -> None:
        self.release()
        with suppress(grpc.FutureTimeoutError, grpc.FutureCancelledError):
            self._call.exception(timeout)

    def keep_until_unused(self, owner: object) -> None:
        """For memory that a failed call may still write. The region's OK says that none does."""

        def ended(call: Any) -> None:
            if call.code() != grpc.StatusCode.OK:
                _never_freed.append(owner)

        self._call.add_done_callback(ended)


class Regions:
    """The regions that one client keeps, by address. Thread-safe."""

    def __init__(self, channels: Channels) -> None:
        self.channels = channels
        # It takes no lock, which a finalizer or a forked child could find held: each use of it is
        # one atomic step.
        self._regions: set[Region] = set()

    def add(self, region: Region) -> None:
        self._regions.add(region)

    def remove(self, region: Region) -> None:
        self._regions.discard(region)
        region.release()

    def find(self, address: int, length: int) -> Region | None:
        live = (region for region in self._regions.copy() if not region.ended)
        return next((r for r in live if r.span(address, length) is not None), None)

    def span(self, address: int, length: int) -> Message | None:
        region = self.find(address, length)
        return None if region is None else region.span(address, length)

    def allocate(self, directory: str, size: int, call: Call) -> Array:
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
                self.channels, ShareRegionRequest(file_name=path.name), array.ctypes.data, call
            )
        finally:
            path.unlink()
            os.close(file)
        self.add(region)
        weakref.finalize(array, self.remove, region)
        allocated: Array = array
        return allocated
