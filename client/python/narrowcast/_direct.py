"""A large tensor's own connections, which carry its pieces faster than grpcio can.

They are only a short cut. A piece that fails here for any reason is sent again through grpcio,
which alone decides what is retried and what the error is.
"""

import os
import re
import socket
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple
from urllib.parse import unquote

from narrowcast._channels import RANDOM, Call
from narrowcast._http2 import Connection

# Short enough for one byte to give its length in a header.
_HOST_AND_PORT = re.compile(r"(?:\[([\w:.%]{1,118})\]|([\w.-]{1,120})):(\d{1,5})", re.ASCII)
_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")


class _Target(NamedTuple):
    family: int
    address: object
    authority: str


def _resolve(server: str) -> list[_Target]:
    """Empty for a server that only grpcio knows the way to."""
    if os.name != "posix":
        return []
    if server.startswith("unix:"):
        return [_Target(socket.AF_UNIX, unquote(server.removeprefix("unix:")), "localhost")]
    parts = _HOST_AND_PORT.fullmatch(server)
    if parts is None or any(map(os.getenv, _PROXY_VARIABLES)):
        return []
    with suppress(OSError, UnicodeError):
        found = socket.getaddrinfo(parts[1] or parts[2], parts[3], type=socket.SOCK_STREAM)
        return [_Target(family, address, server) for family, _, _, _, address in found]
    return []


class DirectRoute:
    """Thread-safe. It opens a connection for each piece that is in flight at once."""

    def __init__(self, servers: Sequence[str], call: Call) -> None:
        resolved = [_resolve(server) for server in servers]
        self._targets = deque(target for targets in resolved for target in targets if all(resolved))
        # So that the calls of many clients do not all begin with the same replicas.
        RANDOM.shuffle(self._targets)
        self._call = call
        self._idle: list[tuple[_Target, Connection]] = []
        self._lock = threading.Lock()

    def is_open(self) -> bool:
        return bool(self._targets)

    def close(self) -> None:
        with self._lock:
            self._targets.clear()
            while self._idle:
                self._idle.pop()[1].close()

    @contextmanager
    def call(self, path: str, prefix: bytes, data: memoryview) -> Iterator[memoryview | None]:
        """Lends the reply, or gives None if there is none."""
        if (taken := self._take()) is None:
            yield None
            return
        target, connection = taken
        reply = None
        try:
            with suppress(OSError):
                reply = connection.call(path, prefix, data)
            if reply is None:
                connection.close()  # Before grpcio sends the piece, so that the server drops it.
                self._give_up(target)
            yield reply
        finally:
            with self._lock:
                if reply is not None and connection.reusable and target in self._targets:
                    self._idle.append(taken)
                else:
                    connection.close()

    def _take(self) -> tuple[_Target, Connection] | None:
        while True:
            with self._lock:
                if self._idle:
                    return self._idle.pop()
                if not self._targets:
                    return None
                self._targets.rotate()
                target = self._targets[0]
            try:
                return target, Connection(*target, self._call)
            except OSError:
                self._give_up(target)

    def _give_up(self, target: _Target) -> None:
        with self._lock, suppress(ValueError):
            self._targets.remove(target)
