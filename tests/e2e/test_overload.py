import os
import queue
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import numpy as np
import pytest

from bench.processes import send_load, wait_until
from tests.support.wire import Stub, cast, failure

MIB = 2**20
# Admits one call at a time.
NARROW = "--max_inflight_bytes=64MiB", "--max_message_bytes=24MiB"


def wait_until_empty(server):
    gauges = "inflight_bytes", "queued_calls", "queued_requests", "streams_busy"
    wait_until(lambda: not any(map(server.metric, gauges)), "the pools are empty")


def hold_the_budget(server, stub):
    """A call that has been admitted, and sends its request only when it is put in the queue."""
    requests = queue.SimpleQueue()
    call = stub.convert_slowly(iter(requests.get, None))
    wait_until(lambda: server.metric("inflight_bytes") > 0, "the call is admitted")
    return requests, call


@pytest.mark.memory
def test_256_calls_of_16_mib_stay_within_twice_a_budget_of_256_mib(start_server, build_dir):
    server = start_server("--max_inflight_bytes=256MiB")
    idle, stub = server.memory(), Stub(server.address)
    with ThreadPoolExecutor() as threads:
        load = threads.submit(
            send_load,
            build_dir,
            server.address,
            size="16MiB",
            concurrency=256,
            calls=512,
            duration=300,
        )
        most_queued = 0
        while not load.done():
            assert stub.is_serving()
            assert server.metric("inflight_bytes") <= 256 * MIB
            most_queued = max(most_queued, server.metric("queued_calls"))
            time.sleep(0.1)
    assert load.result()["calls"] == 512
    assert most_queued > 200
    assert server.memory("VmHWM") < idle + 512 * MIB
    wait_until_empty(server)


def test_calls_wait_within_their_deadline_and_past_the_queue_are_refused(start_server):
    server = start_server(*NARROW, "--max_queued_calls=2")
    stub = Stub(server.address)
    requests, holder = hold_the_budget(server, stub)
    assert failure(stub.convert, cast([1]), timeout=0.1).startswith("DEADLINE_EXCEEDED")
    wait_until(lambda: server.metric("queued_calls") == 0, "the expired call has left")

    cancelled, patient = stub.convert.future(cast([1])), stub.convert.future(cast([2]))
    wait_until(lambda: server.metric("queued_calls") == 2, "both wait")
    refusal = failure(stub.convert, cast([3]))
    assert refusal.startswith("RESOURCE_EXHAUSTED")
    assert "--max_inflight_bytes (64MiB)" in refusal
    assert "--max_queued_calls (2)" in refusal
    assert stub.is_serving()

    cancelled.cancel()
    wait_until(lambda: server.metric("queued_calls") == 1, "the cancelled call has left")
    requests.put(cast([4]))
    assert (next(holder).output.data, patient.result().output.data) == (b"\4", b"\2")
    wait_until_empty(server)
    codes = ["OK", "CANCELLED", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED"]
    assert [server.metric("requests_total", code=code) for code in codes] == [2, 1, 1, 1]


@pytest.fixture
def stalling_link():
    """A relay that carries only so many bytes each way, and then keeps the connection open."""
    sockets = []

    def carry(source, target, allowance):
        with suppress(OSError):
            while allowance > 0 and (chunk := source.recv(65536)):
                target.sendall(chunk)
                allowance -= len(chunk)

    def start(address, up, down):
        listener = socket.create_server(("127.0.0.1", 0))

        def accept():
            near, far = listener.accept()[0], socket.create_connection(address.split(":"))
            sockets.extend([near, far, listener])
            threading.Thread(target=carry, args=(near, far, up), daemon=True).start()
            carry(far, near, down)

        threading.Thread(target=accept, daemon=True).start()
        return f"127.0.0.1:{listener.getsockname()[1]}"

    yield start
    for end in sockets:
        end.close()


@pytest.mark.parametrize(("up", "down"), [(MIB, 2**40), (2**40, MIB)], ids=["upload", "download"])
def test_a_connection_that_stalls_in_mid_message_loses_its_memory(
    start_server, stalling_link, up, down
):
    server = start_server(*NARROW, "--transfer_timeout=1s")
    stub = Stub(stalling_link(server.address, up, down))
    stalled = stub.convert.future(cast(np.ones(5 * MIB), "int32"))
    wait_until(lambda: server.metric("inflight_bytes") > 0, "the call is admitted")
    assert Stub(server.address).convert(cast([5]), timeout=60).output.data == b"\5"
    wait_until_empty(server)
    assert server.metric("stalled_calls_total") == 1
    stalled.cancel()


def test_a_request_that_never_comes_gets_a_status(start_server):
    server = start_server(*NARROW, "--transfer_timeout=500ms")
    stub = Stub(server.address)
    requests, call = hold_the_budget(server, stub)
    assert (
        failure(next, call)
        == "DEADLINE_EXCEEDED: no whole request arrived within --transfer_timeout (500ms)"
    )
    requests.put(None)
    wait_until_empty(server)


@pytest.mark.parametrize("method", ["convert_slowly", "stream"])
def test_an_unread_reply_counts_against_the_budget_until_it_is_dropped(start_server, method):
    server = start_server("--transfer_timeout=2s")
    stub = Stub(server.address, **{"http2.bdp_probe": 0})
    unread = getattr(stub, method)(iter([cast(np.ones(2 * MIB), "int64")]))
    wait_until(
        lambda: 16 * MIB <= server.metric("inflight_bytes") < 17 * MIB, "only the reply is held"
    )
    wait_until_empty(server)
    assert server.metric("stalled_calls_total") == 1
    assert failure(list, unread).startswith("CANCELLED")


def test_a_stream_that_is_not_read_stops_being_received(start_server):
    server = start_server()
    stub = Stub(server.address, **{"http2.bdp_probe": 0})
    replies = stub.stream(cast(np.full(MIB, i), "int32") for i in range(40))
    wait_until(lambda: server.metric("batches_total") > 0, "it has started")
    time.sleep(0.5)
    assert server.metric("requests_total") <= 2
    assert [reply.output.data[0] for reply in replies] == list(range(40))


def test_deadlines_swept_around_the_service_time_leave_nothing_behind(start_server):
    server = start_server("--max_inflight_bytes=8MiB", "--max_batch_bytes=64KiB")
    stub, threads = Stub(server.address), 8
    calls = int(os.getenv("NARROWCAST_DEADLINE_CALLS", "4000"))

    def sweep(thread):
        """Homes in on the deadline that half the calls meet, whatever the machine's speed."""
        random, timeouts, met = np.random.default_rng(thread), [0.002] * 3, 0
        for i in range(calls // threads):
            kind, mark = i % 3, int(random.integers(128))
            size = (50, 5000, 40_000)[kind]
            request, timeout = cast(np.full(size, mark)), timeouts[kind] * random.uniform(0.5, 1.5)
            try:
                streamed = i % 10 == 0
                replies = (
                    list(stub.stream(iter([request] * 2), timeout))
                    if streamed
                    else [stub.convert(request, timeout)]
                )
            except grpc.RpcError as error:
                replies, code = [], error.code().name
            assert replies or code in ("DEADLINE_EXCEEDED", "CANCELLED")
            assert all(reply.output.data == bytes([mark]) * size for reply in replies)
            timeouts[kind] *= 0.9 if replies else 1.1
            met += bool(replies)
        return met

    with ThreadPoolExecutor(threads) as pool:
        assert 0.2 < sum(pool.map(sweep, range(threads))) / calls < 0.8
    wait_until_empty(server)
