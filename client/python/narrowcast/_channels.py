"""Connections to the servers, and the rule for trying again."""

import itertools
import random
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import grpc

from narrowcast._errors import Error, InvalidArgumentError, error_for
from narrowcast._wire import SERVICE

# Drawing from the module's own generator would change the numbers of a program that has seeded it.
RANDOM = random.SystemRandom()


@dataclass(frozen=True)
class Tls:
    """Paths of PEM files. They are read again when they change."""

    ca: str | PathLike[str] | None = None
    """gRPC's own list of authorities if not given."""
    cert: str | PathLike[str] | None = None
    """With `key`, for a server that asks for mutual TLS."""
    key: str | PathLike[str] | None = None
    server_name: str | None = None
    """To expect in the server's certificate, if not the address's."""


class Call:
    """The deadline that a call's pieces and attempts share, and a way to give them all up."""

    def __init__(self, timeout: float | None) -> None:
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self.abandoned = threading.Event()

    def time_left(self) -> float | None:
        return None if self._deadline is None else max(self._deadline - time.monotonic(), 0)


def translate(error: Any) -> Error:
    return error_for(error.code().name, error.details() or error.code().name)


_OPTIONS = {
    "grpc.max_receive_message_length": -1,
    "grpc.lb_policy_name": "round_robin",
    # Otherwise channels to one address would share one connection.
    "grpc.use_local_subchannel_pool": 1,
    "grpc.enable_retries": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.dns_min_time_between_resolutions_ms": 1000,
    "grpc.keepalive_time_ms": 30_000,
    "grpc.http2.max_pings_without_data": 0,
}


class Channels:
    def __init__(
        self, servers: Sequence[str], tls: Tls | None, connections: int, max_attempts: int
    ) -> None:
        if not servers or not all(servers):
            raise InvalidArgumentError("a server's address is missing; give HOST:PORT or unix:PATH")
        if tls and (tls.cert is None) != (tls.key is None):
            raise InvalidArgumentError("a TLS certificate and its key go together")
        self.servers = list(servers)
        self.plaintext = tls is None
        self._tls, self._connections, self._max_attempts = tls, connections, max_attempts
        self._turn = itertools.count()
        self._lock = threading.Lock()
        self._closed = False
        self._pem = self._read_pem()
        self._pem_read_at = time.monotonic()
        self._channels = self._connect()

    def _read_pem(self) -> list[bytes | None]:
        paths = (self._tls.ca, self._tls.key, self._tls.cert) if self._tls else ()
        return [None if path is None else Path(path).read_bytes() for path in paths]

    def _connect(self) -> list[Any]:
        options: list[tuple[str, object]] = list(_OPTIONS.items())
        targets = self.servers * self._connections
        if self._tls is None:
            return [grpc.insecure_channel(target, options) for target in targets]
        if self._tls.server_name:
            options.append(("grpc.ssl_target_name_override", self._tls.server_name))
        credentials = grpc.ssl_channel_credentials(*self._pem)
        return [grpc.secure_channel(target, credentials, options) for target in targets]

    def _reload_certificates(self) -> None:
        with self._lock:
            if time.monotonic() < self._pem_read_at + 1:
                return
            self._pem_read_at = time.monotonic()
            try:
                pem = self._read_pem()
            except OSError:  # They are being replaced.
                return
            if pem != self._pem:
                self._pem = pem
                # Calls keep the old ones for as long as they last.
                self._channels = self._connect()

    def check_open(self) -> None:
        if self._closed:
            raise Error("the client is closed", "FAILED_PRECONDITION")

    def pick(self, turn: int | None = None) -> Any:
        self.check_open()
        if self._tls:
            self._reload_certificates()
        return self._channels[(next(self._turn) if turn is None else turn) % len(self._channels)]

    def call(self, method: str, request: bytes, call: Call) -> bytes:
        """The waits double from 20 ms to 1 s, but every replica is tried before each."""
        first = next(self._turn)
        failures = 0
        while True:
            try:
                stub = self.pick(first + failures).unary_unary(SERVICE + method)
                response: bytes = stub(request, timeout=call.time_left())
                return response
            except grpc.RpcError as failure:
                error = translate(failure)
            failures += 1
            rounds, tried = divmod(failures, len(self.servers))
            wait = 0 if tried else min(0.01 * 2 ** min(rounds, 10), 1) * RANDOM.uniform(0.8, 1.2)
            left = call.time_left()
            # The client cancels nothing, so CANCELLED comes from a server that is shutting down.
            if (
                error.code not in ("UNAVAILABLE", "CANCELLED")
                or rounds >= self._max_attempts
                or (left is not None and wait >= left)
                or call.abandoned.wait(wait)
            ):
                raise error

    def close(self) -> None:
        self._closed = True
        for channel in self._channels:
            channel.close()
