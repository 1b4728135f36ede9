"""More work than the server has memory or time for."""

import os
import queue
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from harness.processes import send_load, wait_until
from narrowcast._wire import SCALE_RULES, ConvertRequest
from tests.support.wire import Stub, cast, dtype, failure, wait_until_empty

MIB = 2**20


@pytest.mark.memory
def test_256_calls_of_16_mib_stay_within_twice_a_budget_of_256_mib(
    start_server, build_dir, transport
):
    # Only our own sockets count their receive buffers, which may take half as much again.
    most_counted = {"grpc": 256 * MIB, "native": 384 * MIB}[transport]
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
            assert server.metric("inflight_bytes") <= most_counted
            most_queued = max(most_queued, server.metric("queued_calls"))
            time.sleep(0.1)
    assert load.result()["calls"] == 512
    assert most_queued > 200
    assert server.memory("VmHWM") < idle + 512 * MIB
    wait_until_empty(server)


def test_calls_wait_within_their_deadline_and_past_the_queue_are_refused(start_server):
    # Only on gRPC's transport does an idle call keep others waiting, which makes the order certain.
    # budget_test.cc covers the queue of connections that are measured.
    narrow = "--max_inflight_bytes=64MiB", "--max_message_bytes=24MiB", "--transport=grpc"
    server = start_server(*narrow, "--max_queued_calls=2")
    stub, requests = Stub(server.address), queue.SimpleQueue()
    holder = stub.convert_slowly(iter(requests.get, None))
    wait_until(lambda: server.metric("inflight_bytes") > 24 * MIB, "the call is admitted")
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


def test_the_scales_of_millions_of_empty_rows_are_not_worked_out_one_by_one(start_server):
    server = start_server("--device=cpu")
    stub, before = Stub(server.address), server.cpu_seconds()
    request = ConvertRequest(
        input={"dtype": dtype("float32"), "shape": [14_000_000, 0]},
        output_dtype=dtype("float4_e2m1fn"),
        quantize={"rule": SCALE_RULES.number("nvfp4"), "block_shape": [1, -1]},
    )
    scales = stub.convert(request).scaling.scale.data
    request.input.shape[0] = 1
    assert scales == stub.convert(request).scaling.scale.data * 14_000_000
    assert server.cpu_seconds() - before < 0.5


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
@pytest.mark.parametrize(
    "method",
    [
        "/grpc.health.v1.Health/Check",
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
        "/narrowcast.v1.ConverterService/GetServerInfo",
    ],
)
def test_the_other_methods_refuse_a_large_request(stub, method, compression):
    call = stub.channel.unary_unary(method)
    assert failure(call, bytes(MIB), compression=compression).startswith("RESOURCE_EXHAUSTED")
    assert stub.is_serving()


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
