"""Memory that a server on this machine reads and writes in place."""

import mmap
import os
import queue
import secrets
import stat
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from narrowcast._dtypes import Array
from narrowcast._errors import Error
from narrowcast._remote import forks
from narrowcast._remote.call import Call
from narrowcast._remote.channels import Channels
from narrowcast._remote.payload import serialize
from narrowcast._wire import SERVICE, Message, RegionSpan, ShareRegionRequest, ShareRegionResponse

# Memory that a server was lent and never said that it had finished with.
_never_freed: list[object] = []
# The server removes a file with this suffix once its lock has gone, as it does if we are killed.
_LOCKED_SUFFIX = ".narrowcast-locked"


class Region:
    """It lasts as long as its ShareRegion call, which is made again if the server loses it."""

    def __init__(self, channels: Channels, request: Message, address: int, call: Call) -> None:
        if len(channels.servers) > 1:
            raise Error("a region is one server's, but there are several", "FAILED_PRECONDITION")
        self._channels, self._request, self.address = channels, request, address
        self._renewing, self._released = threading.Semaphore(), False
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.handles: list[bytes] = []
        """All that it has had. The last is in use."""
        self._share(call)

    def _share(self, call: Call) -> None:
        # If only the connection was lost, the server has the old region until its work has ended.
        response = self._channels.retrying(
            lambda turn: self._attempt(call, turn), call, also=["ALREADY_EXISTS"]
        )
        self.size = response.size
        self.handles.append(response.handle)

    def _attempt(self, call: Call, turn: int) -> Message:
        self._requests.put(None)
        self._requests = queue.SimpleQueue()
        self._requests.put(self._request.SerializeToString())
        try:
            return self._open(self._channels.pick(call, turn), call)
        except BaseException as failure:
            self._requests.put(None)
            if isinstance(failure, grpc.RpcError | ValueError):
                self._channels.check_open()
                call.check_alive()
            raise

    def _open(self, channel: Any, call: Call) -> Message:
        share = channel.stream_stream(SERVICE + "ShareRegion")
        requests = iter(self._requests.get, None)
        self._call = forks.start_rpc(lambda: call.start(share, requests))
        # The RPC outlasts the call, so it cannot have the call's deadline.
        alarm = threading.Timer(call.time_left() or 0, self._call.cancel)
        if call.time_left() is not None:
            alarm.start()
        try:
            with call.waiting_for(self._call):
                return ShareRegionResponse.FromString(next(self._call))
        finally:
            alarm.cancel()

    def renew(self, lost: bytes, call: Call) -> bytes:
        """Returns a handle in place of one that the server does not know."""
        with call.holding(self._renewing):
            if self.handles[-1] == lost:
                self._share(call)
            if self._released:  # By another thread, in the meantime.
                self.release()
            return self.handles[-1]

    def span(self, address: int, length: int) -> Message | None:
        """None unless the region holds those bytes."""
        offset = address - self.address
        if offset < 0 or offset + length > self.size:
            return None
        return RegionSpan(handle=self.handles[-1], offset=offset, length=length)

    def suspend(self) -> None:
        """Ends its RPC. The next call that needs the region shares it again."""
        self._requests.put(None)

    def release(self) -> None:
        """It does not wait, so a finalizer may call it."""
        self._released = True
        self.suspend()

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

    def suspend(self) -> None:
        for region in self._regions.copy():
            region.suspend()

    def find(self, address: int, length: int) -> Region | None:
        return next((r for r in self._regions.copy() if r.span(address, length) is not None), None)

    def span(self, address: int, length: int) -> Message | None:
        region = self.find(address, length)
        return None if region is None else region.span(address, length)

    def convert(
        self, request: Message, call: Call, others: Sequence[Region] = (), data: Array | None = None
    ) -> bytes:
        """Sends a request that may name these regions, or `others`, and shares lost ones again.
        `data` is its input's, if that lies in no region."""
        renewals = 0
        while True:
            try:
                return self.channels.call("Convert", serialize(request, data), call)
            except Error as error:
                renewals += 1
                if error.code != "NOT_FOUND" or renewals > self.channels.max_attempts:
                    raise
            for region in (*self._regions.copy(), *others):
                for span in (request.input.region, request.output_region):
                    if span.handle in region.handles:
                        span.handle = region.renew(span.handle, call)

    def allocate(self, directory: str, size: int, call: Call) -> Array:
        """Bytes of zeros, which stay shared for as long as any view of them lives."""
        if not directory:
            raise Error(
                "shared memory needs a server that has a region_dir, on a Unix socket",
                "FAILED_PRECONDITION",
            )
        import fcntl  # Windows has none, and no regions either.

        # The file stays, so that it can be shared again. The mapping keeps it locked.
        path = Path(directory, secrets.token_hex(16) + _LOCKED_SUFFIX)
        file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            # A set-group-ID directory is how an operator lets a server of another user in.
            if path.parent.stat().st_mode & stat.S_ISGID:
                os.fchmod(file, 0o660)
            # Takes the pages now, since a full file system would otherwise show as SIGBUS.
            os.posix_fallocate(file, 0, size)
            array: Any = np.frombuffer(mmap.mmap(file, size), np.uint8)
            region = Region(
                self.channels, ShareRegionRequest(file_name=path.name), array.ctypes.data, call
            )
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        finally:
            os.close(file)
        self.add(region)
        weakref.finalize(array, self.remove, region)
        weakref.finalize(array, _remove_file, path, os.getpid())
        allocated: Array = array
        return allocated


def _remove_file(path: Path, creator: int) -> None:
    """A forked child leaves its parent's files alone."""
    if os.getpid() == creator:
        path.unlink(missing_ok=True)
