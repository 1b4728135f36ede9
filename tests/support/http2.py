"""A client that writes HTTP/2 frames by hand and reads nothing, as no gRPC library would."""

import itertools
import socket
import struct
from contextlib import suppress

from narrowcast._wire import SERVICE

DATA, HEADERS, SETTINGS, WINDOW_UPDATE = 0, 1, 4, 8
END_STREAM = ACK = 1
END_HEADERS = 4
LARGEST_WINDOW = 2**31 - 1
FIRST_WINDOW = 65535
# In HPACK, a header `a: b` that is added to the table, and the byte that then repeats it.
TINY_HEADER, TINY_HEADER_AGAIN = b"\x40\x01a\x01b", b"\xbe"


def frame(kind, flags=0, stream=0, payload=b""):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def header(name, value):
    return b"\0" + b"".join(bytes([len(text)]) + text.encode() for text in (name, value))


class DeafClient:
    def __init__(self, address, window=FIRST_WINDOW):
        """The server may send `window` bytes of each reply."""
        if address.startswith("unix:"):
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.connect(address.removeprefix("unix:"))
        else:
            self.socket = socket.create_connection(address.split(":"))
        self._streams = itertools.count(1, 2)
        # The server's settings must have been sent before they are acknowledged.
        self.socket.sendall(
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
            + frame(SETTINGS, payload=struct.pack(">HI", 4, window))
            + frame(WINDOW_UPDATE, payload=struct.pack(">I", LARGEST_WINDOW - FIRST_WINDOW))
        )
        self.socket.settimeout(60)
        self.socket.recv(1)
        self.socket.sendall(frame(SETTINGS, ACK))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.socket.close()

    def call(self, message=None, path=SERVICE + "Convert", tiny_headers=0, gzip=False, verb="POST"):
        """The frames of a new call. With no message, it stays idle."""
        stream = next(self._streams)
        fields = {":method": verb, ":scheme": "http", ":path": path, ":authority": "test"}
        fields |= {"content-type": "application/grpc", "te": "trailers"}
        fields |= {"grpc-encoding": "gzip"} if gzip else {}
        block = b"".join(itertools.starmap(header, fields.items()))
        if tiny_headers:
            block += TINY_HEADER + TINY_HEADER_AGAIN * (tiny_headers - 1)
        frames = frame(HEADERS, END_HEADERS, stream, block)
        if message is None:
            return frames
        framed = struct.pack(">?I", gzip, len(message)) + message
        return frames + frame(DATA, END_STREAM, stream, framed)

    def send(self, frames, seconds=60):
        """As much of them as the server takes in that time, before it hangs up."""
        self.socket.settimeout(seconds)
        with suppress(TimeoutError, ConnectionError):
            self.socket.sendall(frames)
