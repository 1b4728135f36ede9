"""Connections to the servers, and the rule for trying again."""

import itertools
import random
import re
import ssl
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import grpc

from narrowcast._errors import Error, InvalidArgumentError, error_for
from narrowcast._remote import forks
from narrowcast._remote.call import Call
from narrowcast._wire import SERVICE

T = TypeVar("T")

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


_OPTIONS = {
    "grpc.max_receive_message_length": -1,
    "grpc.lb_policy_name": "round_robin",
    # Otherwise channels to one address would share one connection.
    "grpc.use_local_subchannel_pool": 1,
    "grpc.enable_retries": 0,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.dns_min_time_between_resolutions_ms": 1000,
    # These turn a server that has frozen or vanished into UNAVAILABLE, which is retried elsewhere.
    # Despite its name, the last is how long a new connection may take.
    "grpc.keepalive_time_ms": 2000,
    "grpc.keepalive_timeout_ms": 5000,
    "grpc.http2.ping_timeout_ms": 5000,
    "grpc.min_reconnect_backoff_ms": 5000,
}
_INTERCEPTORS = (
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamUnaryClientInterceptor,
    grpc.StreamStreamClientInterceptor,
)
# A server that has failed is passed over for long enough that reconnecting has failed too.
_AVOID_SECONDS = 6
_SURELY_WRITTEN_BYTES = 32 << 10


class Channels:
    def __init__(
        self,
        servers: Sequence[str],
        tls: Tls | None,
        connections: int,
        max_attempts: int,
        interceptors: Sequence[Any],
    ) -> None:
        if not servers or not all(servers):
            raise InvalidArgumentError("a server's address is missing; give HOST:PORT or unix:PATH")
        if tls and (tls.cert is None) != (tls.key is None):
            raise InvalidArgumentError("a TLS certificate and its key go together")
        for interceptor in interceptors:
            if not isinstance(interceptor, _INTERCEPTORS):
                raise InvalidArgumentError(
                    f"{type(interceptor).__name__} is not one of grpc's client interceptors, such "
                    "as a grpc.UnaryUnaryClientInterceptor. AsyncClient takes those too, and not "
                    "grpc.aio's"
                )
        self._interceptors = interceptors
        self.servers = list(servers)
        self._avoided_until = [0.0] * len(servers)
        self._tls, self._connections, self.max_attempts = tls, connections, max_attempts
        self._turn = itertools.count()
        self._lock = threading.Lock()
        self._closed = False
        self._calls: weakref.WeakSet[Call] = weakref.WeakSet()
        self._pem = self._read_pem()
        self._pem_read_at = time.monotonic()
        # Opened by the first call, so that a client that has made none can be forked freely.
        self._channels: list[Any] = []

    def _read_pem(self) -> list[bytes | None]:
        paths = (self._tls.ca, self._tls.key, self._tls.cert) if self._tls else ()
        return [None if path is None else Path(path).read_bytes() for path in paths]

    def _connect(self) -> list[Any]:
        return [grpc.intercept_channel(bare, *self._interceptors) for bare in self._bare_channels()]

    def _bare_channels(self) -> list[Any]:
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
                if (pem := self._read_pem()) == self._pem:
                    return
                self._check_pem()
                if pem != self._read_pem():
                    return
            except OSError:  # They are being replaced, and the old ones still work.
                return
            self._pem = pem
            # Calls keep the old ones for as long as they last.
            self._channels = self._connect()

    def _check_pem(self) -> None:
        """Raises an OSError if a file is damaged, or the key is not the certificate's."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self._tls and self._tls.ca:
            context.load_verify_locations(self._tls.ca)
        if self._tls and self._tls.cert:
            context.load_cert_chain(self._tls.cert, self._tls.key, password="")

    def translate(self, failure: Any, call: Call) -> Error:
        code, message = failure.code().name, failure.details() or failure.code().name
        # Under TLS 1.3 a server refuses a certificate after the client's handshake has ended, and
        # gRPC takes that refusal for damaged data.
        message = message.replace(
            "Unwrap failed (TSI_DATA_CORRUPTED)", "the server closed the TLS connection"
        )
        if "last error" in message and re.search("closed|reset|Broken pipe", message):
            message += self._why_hung_up()
        elif code == "UNAVAILABLE" and re.search("refused|No such file|resolv|timed out", message):
            message += (
                f"; no server answers at {', '.join(self.servers)}. Start one with "
                "narrowcast-server, or convert in this process with narrowcast.convert"
            )
        return error_for(code, message, call.request_id)

    def _why_hung_up(self) -> str:
        if self._tls is None:
            return "; if the server uses TLS, so must the client"
        if self._tls.cert is None:
            return "; if the server asks for a client certificate, give one with its key"
        return "; the server may not accept this client certificate, and its log says why"

    def check_open(self) -> None:
        if self._closed:
            raise Error("the client is closed", "FAILED_PRECONDITION")

    def pick(self, call: Call, turn: int | None = None) -> Any:
        forks.check_usable()
        with self._lock:
            self.check_open()
            self._calls.add(call)
            self._channels = self._channels or self._connect()
        if self._tls:
            self._reload_certificates()
        return self._channels[(next(self._turn) if turn is None else turn) % len(self._channels)]

    def _attempt(self, method: str, request: bytes, call: Call, turn: int) -> bytes:
        try:
            stub = self.pick(call, turn).unary_unary(SERVICE + method)
            call.check_alive()
            timeout = call.time_left()
            # gRPC ends an RPC only when its write has ended, even past its deadline. A large write
            # to a frozen server never does, so such an RPC is waited for from outside.
            if not call.cancellable and len(request) <= _SURELY_WRITTEN_BYTES:
                with forks.blocking_rpc():
                    return bytes(call.start(stub, request, timeout=timeout))
            rpc = forks.start_rpc(lambda: call.start(stub.future, request, timeout=timeout))
            with call.waiting_for(rpc):
                return bytes(rpc.result(call.time_left()))
        except (ValueError, grpc.FutureCancelledError, grpc.FutureTimeoutError):
            # The first is grpcio's word for a channel that another thread has closed.
            self.check_open()
            call.check_alive()
            raise

    def call(self, method: str, request: bytes, call: Call) -> bytes:
        return self.retrying(lambda turn: self._attempt(method, request, call, turn), call)

    def retrying(self, attempt: Callable[[int], T], call: Call, also: Sequence[str] = ()) -> T:
        """Tries again while the servers are unavailable, or answer with a code in `also`.

        The waits double from 20 ms to 1 s, but every replica is tried before each.
        """
        first, now, count = next(self._turn), time.monotonic(), len(self.servers)
        turns = range(first, first + count)
        first = min(turns, key=lambda turn: self._avoided_until[turn % count] > now)
        failures = 0
        while True:
            try:
                return attempt(first + failures)
            except grpc.RpcError as failure:
                self.check_open()
                # An RPC may raise itself. That cycle would keep the caller's tensors alive, as
                # would keeping the error that is raised here in a variable.
                code = failure.with_traceback(None).code().name
                if code == "UNAVAILABLE":
                    avoided = (first + failures) % count
                    self._avoided_until[avoided] = time.monotonic() + _AVOID_SECONDS
                failures += 1
                rounds, tried = divmod(failures, count)
                wait = (
                    0 if tried else min(0.01 * 2 ** min(rounds, 10), 1) * RANDOM.uniform(0.8, 1.2)
                )
                left = call.time_left()
                # This CANCELLED is not ours, so it comes from a server that is shutting down.
                if (
                    code not in ("UNAVAILABLE", "CANCELLED", *also)
                    or rounds >= self.max_attempts
                    or (left is not None and wait >= left)
                ):
                    raise self.translate(failure, call) from None
            call.abandoned.wait(wait)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            calls = list(self._calls)
        for call in calls:
            call.abandon()
        # Closing a channel waits for its writes, which a frozen server never takes.
        closer = threading.Thread(target=self._close_channels, daemon=True)
        closer.start()
        closer.join(1)

    def _close_channels(self) -> None:
        for channel in self._channels:
            channel.close()
