"""No client, however idle, slow or numerous, takes the memory bound or a healthy client's turn."""

import queue
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import numpy as np
import pytest

from harness.processes import wait_until
from harness.slow_clients import Pace, idle_streams, slow_link, trickling_uploads
from tests.support.wire import Stub, cast, failure, wait_until_empty

MIB = 2**20
# The chart's CPU values. With no timeout in reach, only admission can let a healthy call through.
CHART = "--max_inflight_bytes=512MiB", "--transfer_timeout=1h"


def assert_converts(stub, size, mark=1):
    reply = stub.convert(cast(np.full(size // 4, mark, np.float32)), timeout=120)
    assert reply.output.data == bytes([mark]) * (size // 4)


@pytest.mark.native
@pytest.mark.memory
def test_healthy_calls_pass_1000_idle_streams_and_20_trickling_uploads(start_server):
    server = start_server(*CHART)
    stub = Stub(server.address)
    with (
        idle_streams(server.address, count=1000, connections=8),
        trickling_uploads(server.address, count=20, connections=5, size=16 * MIB),
    ):
        wait_until(lambda: server.metric("inflight_bytes") > 20 * MIB, "they have all begun")
        for mark in range(4):
            for size in [1024] * 20 + [MIB, 60 * MIB]:
                assert_converts(stub, size, mark)
        assert server.metric("requests_total") == 4 * 22
    assert server.memory("VmHWM") < (2 * 512 + 256) * MIB
    wait_until_empty(server)


@pytest.mark.native
@pytest.mark.memory
def test_small_writes_between_other_calls_hold_little_more_than_their_size(start_server):
    server = start_server("--max_inflight_bytes=64MiB")
    stub = Stub(server.address)
    assert_converts(stub, 128 * 1024)
    idle, pace = server.memory(), Pace(write_bytes=1000, pause_seconds=0.0005)
    with slow_link(server.address, up=pace) as link:
        upload = Stub(link).convert.future(cast(np.ones(MIB)))
        while not upload.done():
            assert_converts(stub, 128 * 1024)
        assert upload.result().output.data == b"\1" * MIB
    assert server.memory("VmHWM") < idle + 48 * MIB


@pytest.mark.native
def test_uploads_that_stall_with_the_budget_in_hand_are_evicted(start_server):
    server = start_server("--max_inflight_bytes=64MiB", "--transfer_timeout=10m")
    stalling = Pace(allowance=7 * MIB)
    with trickling_uploads(server.address, count=16, connections=16, size=8 * MIB, pace=stalling):
        wait_until(lambda: server.metric("inflight_bytes") > 24 * MIB, "they hold memory")
        wait_until(lambda: server.metric("stalled_calls_total") > 0, "one is evicted")
        assert_converts(Stub(server.address), 8 * MIB)
        assert server.metric("inflight_bytes") <= (96 + 16) * MIB
    assert "status=UNAVAILABLE" in server.log()
    wait_until_empty(server)


@pytest.mark.parametrize("direction", ["up", "down"])
def test_a_connection_that_stalls_in_mid_message_loses_its_memory(start_server, direction):
    server = start_server("--transfer_timeout=2s")
    with slow_link(server.address, **{direction: Pace(allowance=MIB)}) as link:
        stalled = Stub(link).convert.future(cast(np.ones(5 * MIB), "int32"))
        wait_until(lambda: server.metric("inflight_bytes") > MIB // 2, "it holds memory")
        assert_converts(Stub(server.address), 4)
        wait_until_empty(server)
        assert server.metric("stalled_calls_total") == 1
        stalled.cancel()


def test_a_request_that_never_comes_gets_a_status(start_server):
    server = start_server("--transfer_timeout=500ms")
    stub, requests = Stub(server.address), queue.SimpleQueue()
    assert (
        failure(next, stub.convert_slowly(iter(requests.get, None)))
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


def test_a_seeded_mix_of_clients_gets_right_replies_and_leaves_the_budget_empty(start_server):
    server = start_server("--max_inflight_bytes=64MiB", "--transfer_timeout=10m")
    healthy_stub = Stub(server.address)

    def work(random):
        values = random.integers(-128, 128, random.choice([1, 5000, 100_000, MIB]), np.int8)
        return cast(values), values.tobytes()

    def check_if_answered(call, wanted):
        """A client that misbehaves may lose its call, but is never given wrong bytes."""
        assert call.exception() is not None or call.result().output.data == wanted

    def healthy(random, _):
        request, wanted = work(random)
        assert healthy_stub.convert(request, timeout=120).output.data == wanted

    def streaming(random, _):
        requests, wanted = zip(*(work(random) for _ in range(3)), strict=True)
        replies = healthy_stub.stream(iter(requests), timeout=120)
        assert tuple(reply.output.data for reply in replies) == wanted

    def cancelled(random, _):
        request, wanted = work(random)
        call = healthy_stub.convert.future(request)
        time.sleep(random.uniform(0, 0.005))
        if not call.cancel():
            assert call.result().output.data == wanted

    def idle(random, leave):
        leave.enter_context(idle_streams(server.address, int(random.integers(1, 4)), 1))
        time.sleep(random.uniform(0, 0.2))

    def through(pace, random, leave):
        request, wanted = work(random)
        link = slow_link(server.address, **{str(random.choice(["up", "down"])): pace})
        stub = Stub(leave.enter_context(link))
        leave.callback(stub.channel.close)
        check_if_answered(stub.convert.future(request, timeout=random.uniform(0.05, 0.5)), wanted)

    def slow(random, leave):
        through(Pace(int(random.integers(100, 20_000)), 0.001), random, leave)

    def stalled(random, leave):
        through(Pace(allowance=int(random.integers(2 * MIB))), random, leave)

    def run(seed):
        random = np.random.default_rng(seed)
        kinds = [healthy, healthy, streaming, cancelled, idle, slow, stalled]
        with ExitStack() as leave:
            kinds[seed % len(kinds)](random, leave)

    with ThreadPoolExecutor(12) as clients:
        list(clients.map(run, range(280)))
    wait_until_empty(server)
    assert server.metric("requests_total", code=grpc.StatusCode.OK.name) >= 200
