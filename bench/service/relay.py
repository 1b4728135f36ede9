"""A TCP relay on loopback that delays each direction, to stand for a longer link."""

import queue
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

Chunks = queue.SimpleQueue[tuple[float, bytes]]


def _receive(source: socket.socket, chunks: Chunks) -> None:
    with suppress(OSError):
        while chunk := source.recv(4 << 20):
            chunks.put((time.monotonic(), chunk))
    chunks.put((0, b""))


def _send(target: socket.socket, chunks: Chunks, delay: float) -> None:
    with suppress(OSError), target:
        for arrived, chunk in iter(chunks.get, (0, b"")):
            if (wait := arrived + delay - time.monotonic()) > 0:
                time.sleep(wait)
            target.sendall(chunk)
        target.shutdown(socket.SHUT_RDWR)


def _accept(listener: socket.socket, port: int, delay: float) -> None:
    with suppress(OSError):
        while True:
            ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for source, target in (ends, ends[::-1]):
                target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                chunks = Chunks()
                threading.Thread(target=_receive, args=(source, chunks), daemon=True).start()
                threading.Thread(target=_send, args=(target, chunks, delay), daemon=True).start()


@contextmanager
def relay(address: str, round_trip_seconds: float) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = listener, int(address.rsplit(":", 1)[1]), round_trip_seconds / 2
        threading.Thread(target=_accept, args=arguments, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)
