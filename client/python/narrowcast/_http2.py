"""Unary gRPC calls over a plain socket, one at a time, with no copy and without the GIL.

grpcio copies every message while it holds the GIL, and the h2 library does too. This is only as
much HTTP/2 as a Narrowcast server speaks. Anything else raises, and the caller turns to grpcio.
"""

import math
import struct
from enum import IntEnum
from typing import Any

import numpy as np

from narrowcast._blocking_socket import BlockingSocket
from narrowcast._channels import Call


class _Frame(IntEnum):
    DATA = 0
    HEADERS = 1
    RST_STREAM = 3
    SETTINGS = 4
    PING = 6
    GOAWAY = 7
    WINDOW_UPDATE = 8


_END_STREAM = _ACK = 0x1
_END_HEADERS = 0x4
_HEADER_TABLE, _INITIAL_WINDOW, _MAX_FRAME = 1, 4, 5

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_FIRST_WINDOW = 2**16 - 1
_LARGEST_WINDOW = 2**31 - 1
_LARGEST_FRAME = 2**24 - 1
# A proxy takes frames of 16 KiB, and those are better made by grpcio than one by one in Python.
_LEAST_USEFUL_FRAME = 2**18

_FRAME_HEADER = struct.Struct(">IBI")  # The length and the type share the first word.
_MESSAGE_HEADER = struct.Struct(">?I")
_SETTING = struct.Struct(">HI")


def _header(kind: _Frame, flags: int, stream: int, length: int) -> bytes:
    return _FRAME_HEADER.pack(length << 8 | kind, flags, stream)


def _frame(kind: _Frame, flags: int, stream: int, payload: bytes) -> bytes:
    return _header(kind, flags, stream, len(payload)) + payload


def _field(name: str, value: str) -> bytes:
    """As HPACK writes a literal, for text of under 127 bytes."""
    return b"".join(bytes([len(text)]) + text.encode() for text in (name, value))


def _window_update(size: int) -> bytes:
    return _frame(_Frame.WINDOW_UPDATE, 0, 0, size.to_bytes(4, "big"))


class Connection:
    """Every failure is an OSError, after which it can only be closed."""

    def __init__(self, family: int, address: Any, authority: str, call: Call) -> None:
        self._authority, self._call = authority, call
        self._settings = {_INITIAL_WINDOW: _FIRST_WINDOW, _MAX_FRAME: 2**14}
        self._stream = -1
        # What may still be sent. The stream's is on top of the initial window.
        self._connection_credit, self._stream_credit = _FIRST_WINDOW, 0
        self._reply, self._received = np.empty(0, np.uint8), 0
        self._ended = False
        self.reusable = True
        self._socket = BlockingSocket(family, address, call)
        try:
            self._greet()
        except BaseException:
            self.close()
            raise

    def _greet(self) -> None:
        settings = {_HEADER_TABLE: 0, _INITIAL_WINDOW: _LARGEST_WINDOW, _MAX_FRAME: _LARGEST_FRAME}
        ours = b"".join(_SETTING.pack(*setting) for setting in settings.items())
        more_window = _window_update(_LARGEST_WINDOW - _FIRST_WINDOW)
        self._socket.write(_PREFACE, _frame(_Frame.SETTINGS, 0, 0, ours), more_window)
        self._read_frames()
        if self._settings[_MAX_FRAME] < _LEAST_USEFUL_FRAME:
            raise ConnectionError("the peer takes only small frames")

    def close(self) -> None:
        self._socket.close()

    def call(self, path: str, prefix: bytes, data: memoryview) -> memoryview:
        """The request is `prefix` and then `data`. The reply lasts until the next call."""
        if self._received > 0:
            self._socket.write(_window_update(self._received))
        self._stream += 2
        self._stream_credit = self._received = 0
        self._ended = False
        self._socket.write(_frame(_Frame.HEADERS, _END_HEADERS, self._stream, self._head(path)))
        self._send(_MESSAGE_HEADER.pack(False, len(prefix) + len(data)) + prefix, data)
        while not self._ended:
            self._read_frames()
        size = self._received - _MESSAGE_HEADER.size
        if size < 0 or _MESSAGE_HEADER.unpack_from(self._reply.data) != (False, size):
            raise ConnectionError("the reply is not one plain message")
        return self._reply.data[_MESSAGE_HEADER.size : self._received]

    def _head(self, path: str) -> bytes:
        headers = {
            ":method": "POST",
            ":scheme": "http",
            ":path": path,
            ":authority": self._authority,
            "te": "trailers",
            "content-type": "application/grpc",
        }
        left = self._call.time_left()
        if left is not None and left < 1e4:  # The field takes 8 digits.
            headers["grpc-timeout"] = f"{math.ceil(left * 1000)}m"
        return b"".join(b"\0" + _field(*header) for header in headers.items())

    def _send(self, first: bytes, rest: memoryview) -> None:
        while left := len(first) + len(rest):
            stream_window = self._settings[_INITIAL_WINDOW] + self._stream_credit
            size = min(left, self._settings[_MAX_FRAME], self._connection_credit, stream_window)
            if size <= 0:
                self._read_frames()
                continue
            header = _header(_Frame.DATA, _END_STREAM if size == left else 0, self._stream, size)
            from_rest = max(size - len(first), 0)
            self._socket.write(header, first[:size], rest[:from_rest])
            first, rest = first[size:], rest[from_rest:]
            self._connection_credit -= size
            self._stream_credit -= size

    def _read_frames(self) -> None:
        """At least one, and all that have arrived, so that their credit goes into one write."""
        while True:
            word, flags, stream = _FRAME_HEADER.unpack(self._socket.read(_FRAME_HEADER.size))
            length, kind = divmod(word, 256)
            try:
                if kind == _Frame.DATA and flags == 0 and stream == self._stream:
                    self._read_data(length)
                else:
                    self._handle(kind, flags, stream, self._socket.read(length))
            except struct.error as error:
                raise ConnectionError("a frame is malformed") from error
            if not self._socket.has_unread():
                return

    def _read_data(self, length: int) -> None:
        end = self._received + length
        if end > self._reply.size:
            larger = np.empty(2 * end, np.uint8)
            larger[: self._received] = self._reply[: self._received]
            self._reply = larger
        self._socket.read_into(self._reply.data[self._received : end])
        self._received = end

    def _handle(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        ours = stream == self._stream
        if kind == _Frame.HEADERS and ours and flags & ~_END_STREAM == _END_HEADERS:
            self._ended = bool(flags & _END_STREAM)
            # With no header table, gRPC spells it out. Its other fields hold no control characters.
            if self._ended and _field("grpc-status", "0") not in payload:
                raise ConnectionError("the call failed")
        elif kind == _Frame.WINDOW_UPDATE:
            credit = int.from_bytes(payload, "big") & _LARGEST_WINDOW
            self._connection_credit += credit if stream == 0 else 0
            self._stream_credit += credit if ours else 0
        elif kind in (_Frame.SETTINGS, _Frame.PING):
            if flags & _ACK:
                return
            if kind == _Frame.SETTINGS:
                self._settings.update(_SETTING.iter_unpack(payload))
                payload = b""
            self._socket.write(_frame(_Frame(kind), _ACK, 0, payload))
        elif kind == _Frame.GOAWAY and int.from_bytes(payload[:4], "big") >= self._stream:
            self.reusable = False
        elif kind != _Frame.RST_STREAM or (ours and not self._ended):
            raise ConnectionError(f"a frame of type {kind} ends the call")
