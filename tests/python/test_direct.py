"""A large tensor's own connections, and grpcio's taking over where they cannot serve."""

import random
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from bench.processes import free_address, wait_until
from bench.relay import relay
from narrowcast import Client, DeadlineExceededError, OutOfRangeError, UnavailableError
from narrowcast._channels import Call, Channels
from narrowcast._direct import DirectRoute

X = np.random.default_rng(1).standard_normal(3_000_001, np.float32) * 60
WANTED = X.clip(-128, 127).astype(np.int8)
PIECE_BYTES = 2**21


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in ("grpc_proxy", "https_proxy", "http_proxy"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def through_grpcio(monkeypatch):
    """The size of each conversion's request that grpcio was given."""
    sizes, original = [], Channels.call

    def call(self, method, request, call):
        if method == "Convert":
            sizes.append(len(request))
        return original(self, method, request, call)

    monkeypatch.setattr(Channels, "call", call)
    return sizes


def convert(address, **options):
    with Client(address, piece_bytes=PIECE_BYTES, **options) as client:
        np.testing.assert_array_equal(client.convert(X, "int8"), WANTED)


@pytest.mark.parametrize(
    "flag",
    [
        "--listen=127.0.0.1:0",
        "--listen=localhost:0",
        "--listen=unix:{}/socket",
        "--max_inflight_bytes=16MiB",
    ],
)
@pytest.mark.parametrize("timeout", [None, 600])
def test_no_piece_needs_grpcio(start_server, tmp_path, through_grpcio, flag, timeout):
    convert(start_server(flag.format(tmp_path)).address, timeout=timeout)
    assert through_grpcio == []


def test_a_reply_may_be_many_frames_and_larger_than_its_request(server, through_grpcio):
    x = np.resize(WANTED, 10_000_000)
    with Client(server.address, connections=1, piece_bytes=20 << 20) as client:
        np.testing.assert_array_equal(client.convert(x, "float64"), x)
    assert through_grpcio == []


def test_pieces_are_spread_over_the_replicas_that_answer(start_server, through_grpcio):
    replicas = start_server(), start_server()
    with relay(replicas[0].address, 0.02) as first, relay(replicas[1].address, 0.02) as second:
        convert([first, free_address(), second])
    assert all(replica.metric("elements_total") > 0 for replica in replicas)
    assert sum(replica.metric("elements_total") for replica in replicas) == X.size
    assert through_grpcio == []


def test_spreading_and_retrying_leave_a_seeded_generator_alone(server):
    state = random.getstate()
    convert([free_address(), server.address])
    with Client(free_address(), max_attempts=2) as client, pytest.raises(UnavailableError):
        client.info()
    assert random.getstate() == state


def test_connections_that_grow_old_in_mid_tensor_lose_no_piece(start_server):
    with relay(start_server("--max_connection_age=50ms").address, 0.04) as address:
        convert(address, connections=1)


def test_no_socket_outlasts_its_call(server):
    def open_files():
        return len(list(Path("/proc/self/fd").iterdir()))

    with Client(server.address, piece_bytes=PIECE_BYTES, connections=1) as client:
        client.info()
        before = open_files()
        client.convert(X, "int8")
        with pytest.raises(OutOfRangeError, match=f"element {np.argmax(abs(X + 0.5) >= 128.5)} "):
            client.convert(X, "int8", overflow="error")
        assert open_files() <= before


def test_a_server_that_freezes_in_mid_tensor_meets_the_deadline(start_server):
    server = start_server()
    with Client(server.address, piece_bytes=4096) as client, ThreadPoolExecutor() as threads:
        result = threads.submit(client.convert, X, "int8", timeout=2)
        wait_until(lambda: server.metric("elements_total") > 0, "it has pieces")
        server.child.send_signal(signal.SIGSTOP)
        try:
            assert isinstance(result.exception(25), DeadlineExceededError)
        finally:
            server.child.send_signal(signal.SIGCONT)


def test_a_target_that_only_grpcio_understands_goes_through_it(server, through_grpcio):
    convert(f"ipv4:{server.address}")
    assert sum(through_grpcio) > X.nbytes


def test_a_proxy_is_never_gone_around(server, monkeypatch):
    assert DirectRoute([server.address], Call(None)).is_open()
    monkeypatch.setenv("https_proxy", f"http://{free_address()}")
    assert not DirectRoute([server.address], Call(None)).is_open()


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


LARGE_FRAMES = frame(4, 0, 0, b"\0\5\0\x40\0\0")
OK = frame(1, 5, 1, b"\0\x0bgrpc-status\x010")
MESSAGE = frame(0, 0, 1, b"\0\0\0\0\2hi")


@pytest.mark.parametrize(
    ("script", "reply"),
    [
        (LARGE_FRAMES + MESSAGE + OK, b"hi"),
        (LARGE_FRAMES + frame(6, 0, 0, bytes(8)) + MESSAGE + OK + frame(3, 0, 1, bytes(4)), b"hi"),
        (LARGE_FRAMES + frame(7, 0, 0, b"\0\0\0\1" + bytes(4)) + MESSAGE + OK, b"hi"),
        (LARGE_FRAMES + frame(7, 0, 0, bytes(8)) + MESSAGE + OK, None),
        (frame(4, 0, 0) + MESSAGE + OK, None),
        (LARGE_FRAMES + MESSAGE + OK[:-1] + b"2", None),
        (LARGE_FRAMES + MESSAGE + MESSAGE + OK, None),
        (LARGE_FRAMES + frame(0, 0, 1, b"\1\0\0\0\2hi") + OK, None),
        (LARGE_FRAMES + frame(0, 8, 1, b"\0\0\0\0\0\1h") + OK, None),
        (LARGE_FRAMES + MESSAGE + frame(3, 0, 1, bytes(4)) + OK, None),
        (LARGE_FRAMES + MESSAGE + frame(1, 5, 1, b"\xff\xff\xff"), None),
        (LARGE_FRAMES + MESSAGE[:-1], None),
        (LARGE_FRAMES + OK, None),
        (frame(4, 0, 0, b"odd"), None),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", None),
    ],
    ids=[
        "plain",
        "a ping, and a reset after the end",
        "going away after this call",
        "going away before it",
        "small frames",
        "a failure after the message",
        "two messages",
        "compressed",
        "padded",
        "reset",
        "bad headers",
        "truncated",
        "no message",
        "bad settings",
        "HTTP/1.1",
    ],
)
def test_only_one_whole_message_and_a_success_count_as_a_reply(script, reply):
    def play(listener):
        greeting = script[: 9 + int.from_bytes(script[:3])]
        with listener.accept()[0] as peer, suppress(OSError):
            peer.sendall(greeting)
            heard = b""
            while greeting != script and b"request" not in heard and (more := peer.recv(4096)):
                heard += more
            peer.sendall(script[len(greeting) :])
            peer.shutdown(socket.SHUT_WR)
            while peer.recv(4096):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=play, args=[listener], daemon=True).start()
        route = DirectRoute([f"127.0.0.1:{listener.getsockname()[1]}"], Call(60))
        with route.call("/method", b"", memoryview(b"request")) as actual:
            assert actual == reply
        route.close()
