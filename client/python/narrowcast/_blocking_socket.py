"""A socket that moves any amount in one system call, so that it takes the GIL only once.

Python's own timeouts would poll and return for each part that fits the kernel's buffer.
"""

import math
import socket
import struct
from typing import Any

from narrowcast._channels import Call

_CONNECT_SECONDS = 2
_SILENT_SECONDS = 30  # As long as grpcio waits before it pings.
_READ_AHEAD_BYTES = 4096


class BlockingSocket:
    """Raises an OSError once the call's deadline has passed, or the peer is silent or gone."""

    def __init__(self, family: int, address: Any, call: Call) -> None:
        self._call = call
        self._unread = b""
        self._patience = 0.0
        self._socket = socket.socket(family, socket.SOCK_STREAM)
        try:
            if family != socket.AF_UNIX:
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                # Closing then frees the port at once, or a busy program would use them all up.
                no_linger = struct.pack("ii", 1, 0)
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
            self._socket.settimeout(self._seconds(_CONNECT_SECONDS))
            self._socket.connect(address)
            self._socket.settimeout(None)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._socket.close()

    def write(self, *parts: bytes | memoryview) -> None:
        self._limit_waiting()
        if self._socket.sendmsg(parts) < sum(map(len, parts)):
            raise ConnectionError("the peer stopped reading")

    def has_unread(self) -> bool:
        return bool(self._unread)

    def read(self, size: int) -> bytes:
        while len(self._unread) < size:
            self._limit_waiting()
            if not (more := self._socket.recv(_READ_AHEAD_BYTES)):
                raise ConnectionError("the peer closed the connection")
            self._unread += more
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def read_into(self, target: memoryview) -> None:
        ahead = min(len(self._unread), len(target))
        target[:ahead] = self.read(ahead)
        if rest := target[ahead:]:
            self._limit_waiting()
            if self._socket.recv_into(rest, 0, socket.MSG_WAITALL) < len(rest):
                raise ConnectionError("the peer stopped writing")

    def _seconds(self, most: float) -> float:
        left = self._call.time_left()
        if left == 0:
            raise TimeoutError
        return min(most, left or most)

    def _limit_waiting(self) -> None:
        if (seconds := self._seconds(_SILENT_SECONDS)) != self._patience:
            self._patience = seconds
            timeval = struct.pack("ll", *divmod(math.ceil(seconds * 1e6), 10**6))
            for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
                self._socket.setsockopt(socket.SOL_SOCKET, option, timeval)
