"""Clients that are idle or slow."""

import math
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import grpc

from narrowcast._wire import DATA_TYPES, SERVICE, ConvertRequest


@dataclass(frozen=True)
class Pace:
    """How a link carries one direction. After `allowance` bytes it stalls, and stays open."""

    write_bytes: int = 2**16
    pause_seconds: float = 0
    allowance: float = math.inf


FULL_SPEED = Pace()
TRICKLE = Pace(write_bytes=1000, pause_seconds=0.005)


def _carry(source: socket.socket, target: socket.socket, pace: Pace) -> None:
    left = pace.allowance
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while left > 0:
            if not (chunk := source.recv(pace.write_bytes)):
                target.shutdown(socket.SHUT_RDWR)
                return
            target.sendall(chunk)
            left -= len(chunk)
            time.sleep(pace.pause_seconds)


@contextmanager
def slow_link(address: str, up: Pace = FULL_SPEED, down: Pace = FULL_SPEED) -> Iterator[str]:
    """A relay to a port on loopback. Leaving the block cuts its connections."""
    port = int(address.rsplit(":", 1)[1])
    listener = socket.create_server(("127.0.0.1", 0))
    sockets = [listener]

    def accept() -> None:
        with suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                sockets.extend([near, far])
                for direction in (near, far, up), (far, near, down):
                    threading.Thread(target=_carry, args=direction, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    try:
        yield f"127.0.0.1:{listener.getsockname()[1]}"
    finally:
        for end in sockets:
            with suppress(OSError), end:
                end.shutdown(socket.SHUT_RDWR)


def _connect(address: str) -> grpc.Channel:
    return grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)])


@contextmanager
def idle_streams(address: str, count: int, connections: int) -> Iterator[None]:
    """Calls of ConvertStream that never send a piece."""
    over = threading.Event()

    def nothing() -> Iterator[bytes]:
        over.wait()
        yield from ()

    with ExitStack() as stack:
        stack.callback(over.set)
        channels = [stack.enter_context(_connect(address)) for _ in range(connections)]
        for i in range(count):
            call = channels[i % connections].stream_stream(SERVICE + "ConvertStream")(nothing())
            stack.callback(call.cancel)
        yield


@contextmanager
def trickling_uploads(
    address: str, count: int, connections: int, size: int, pace: Pace = TRICKLE
) -> Iterator[None]:
    """Calls of Convert, of `size` bytes each, whose connections carry them at that pace."""
    request = ConvertRequest(
        input={"dtype": DATA_TYPES.number("float32"), "data": bytes(size)},
        output_dtype=DATA_TYPES.number("int8"),
    ).SerializeToString()
    with ExitStack() as stack:
        link = stack.enter_context(slow_link(address, up=pace))
        channels = [stack.enter_context(_connect(link)) for _ in range(connections)]
        for i in range(count):
            call = channels[i % connections].unary_unary(SERVICE + "Convert").future(request)
            stack.callback(call.cancel)
        yield
