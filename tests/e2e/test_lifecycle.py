"""Faults, shutdown and restarts."""

import gzip
import json
import os
import queue
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

from harness.processes import bench_command, free_address, wait_until
from harness.slow_clients import Pace, slow_link
from narrowcast import Client
from tests.support import http2
from tests.support.wire import Stub, cast, failure

UNLUCKY = cast(np.ones(13))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("error", "a made-up fault"),
        ("hang", "a batch has hung for 2s"),
        pytest.param("assert", "CUDA error 710", marks=pytest.mark.gpu),
    ],
)
def test_a_lost_device_fails_every_call_turns_health_and_exits(start_server, fault, cause):
    flags = "--streams=1", "--launch_timeout=2s", "--health_listen=127.0.0.1:0"
    server = start_server(*flags, program="faulty-server", env={"NARROWCAST_FAULT": fault})
    stub, probe = Stub(server.address), Stub(server.address_of("health"))
    assert stub.convert(cast([1])).device == "cuda:0"
    assert probe.is_serving("liveness")

    never_sent = queue.SimpleQueue()
    uploading = stub.convert_slowly(iter(never_sent.get, None))
    running = stub.convert.future(UNLUCKY)
    wait_until(lambda: server.metric("streams_busy") == 1, "the batch runs")
    queued = [stub.convert.future(cast(np.ones(size))) for size in (1, 1000, 2_000_000)]
    for call in [running, *queued, uploading]:
        assert call.code().name == "UNAVAILABLE"
        assert "cuda:0 is lost" in call.details()
        assert cause in call.details()
    assert not any([probe.is_serving(), probe.is_serving("liveness"), stub.is_serving()])
    assert failure(stub.convert, cast([1])).startswith("UNAVAILABLE")
    assert server.child.wait(30) == 1
    assert cause in server.log()
    never_sent.put(None)


def test_more_hung_batches_than_cores_leave_the_server_answering(start_server):
    server = start_server(
        "--streams=6",
        program="faulty-server",
        env={"NARROWCAST_FAULT": "hang"},
        prefix=["taskset", "--cpu-list", min(os.sched_getaffinity(0))],
    )
    stub, hung = Stub(server.address), []
    while len(hung) < 3:
        hung.append(stub.convert.future(UNLUCKY))
        wait_until(
            lambda: server.metric("streams_busy") + server.metric("queued_requests") == len(hung),
            "the engine has it",
        )
    assert stub.is_serving("liveness")
    assert stub.convert(cast(np.ones(100_000)), timeout=60).output.data == b"\1" * 100_000
    server.child.kill()
    server.child.wait()


def test_sigterm_turns_readiness_off_keeps_serving_and_finishes_what_was_accepted(start_server):
    server = start_server("--drain_delay=1h")
    stub = Stub(server.address)
    requests, pieces = queue.SimpleQueue(), queue.SimpleQueue()
    slow, stream = (
        stub.convert_slowly(iter(requests.get, None)),
        stub.stream(iter(pieces.get, None)),
    )
    server.child.send_signal(signal.SIGTERM)
    wait_until(lambda: not stub.is_serving(), "readiness is off")
    assert not stub.is_serving("narrowcast.v1.ConverterService")
    assert stub.is_serving("liveness")
    assert server.metric("ready") == 0
    assert Stub(server.address).convert(cast([1])).output.data == b"\1"
    pieces.put(cast([2]))
    assert next(stream).output.data == b"\2"

    server.child.send_signal(signal.SIGTERM)  # A second one cuts the delay short.
    assert failure(next, stream) == "UNAVAILABLE: the server is shutting down"
    requests.put(cast([3]))
    assert next(slow).output.data == b"\3"
    assert server.child.wait(30) == 0
    for waiting in (requests, pieces):
        waiting.put(None)


def test_a_health_watch_hears_of_the_drain_and_does_not_hold_up_the_exit(start_server):
    server = start_server("--drain_delay=1h", "--shutdown_timeout=1h")
    stub = Stub(server.address)
    statuses = stub.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=60)
    assert next(statuses) == b"\x08\x01"
    server.child.send_signal(signal.SIGTERM)
    assert next(statuses) == b"\x08\x02"
    assert server.stop() == 0


def test_a_call_that_outlasts_the_shutdown_timeout_does_not_stop_the_exit(start_server):
    server = start_server("--shutdown_timeout=200ms")
    stub, requests = Stub(server.address), queue.SimpleQueue()
    call = stub.convert_slowly(iter(requests.get, None))
    wait_until(lambda: server.metric("inflight_bytes") > 0, "the call is admitted")
    assert server.stop() == 0
    assert call.code().name == "UNAVAILABLE"
    requests.put(None)


@pytest.mark.parametrize("over", ["tcp", "unix"])
def test_a_frozen_reader_does_not_keep_the_server_past_its_timeout(start_server, tmp_path, over):
    address = "127.0.0.1:0" if over == "tcp" else f"unix:{tmp_path}/socket"
    # Nothing else would end the connection within the test's patience.
    server = start_server(
        f"--listen={address}", "--shutdown_timeout=200ms", "--transfer_timeout=1h"
    )
    request = gzip.compress(cast(np.zeros(2**21), "int64").SerializeToString())
    with http2.DeafClient(server.address, http2.LARGEST_WINDOW) as client:
        client.send(client.call(request, gzip=True))
        wait_until(lambda: server.metric("requests_total") == 1, "the reply is on its way")
        assert server.stop() == 0
    assert "draining" not in server.log()


def test_a_hung_batch_does_not_keep_the_server_past_its_timeout(start_server):
    flags = "--shutdown_timeout=200ms", "--launch_timeout=1h"
    server = start_server(*flags, program="faulty-server", env={"NARROWCAST_FAULT": "hang"})
    call = Stub(server.address).convert.future(UNLUCKY)
    wait_until(lambda: server.metric("streams_busy") == 1, "the batch runs")
    assert server.stop() == 0
    assert call.code().name == "UNAVAILABLE"


@pytest.mark.parametrize(
    "cut",
    [{"size": "1KiB,256KiB"}, {"size": "4MiB", "piece_size": "256KiB"}],
    ids=["whole", "in pieces"],
)
def test_restarting_each_of_three_replicas_under_load_fails_no_call(start_server, build_dir, cut):
    def start(address):
        return start_server(f"--listen={address}", "--drain_delay=100ms")

    replicas = [start(free_address()) for _ in range(3)]
    addresses = ",".join(replica.address for replica in replicas)
    command = bench_command(build_dir, addresses, concurrency=8, duration=120, **cut)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as load:
        for replica in replicas:
            wait_until(
                lambda old=replica: old.metric("requests_total", code="OK") > 20, "it has load"
            )
            assert replica.stop() == 0
            fresh = start(replica.address)
            wait_until(
                lambda new=fresh: new.metric("requests_total", code="OK") > 20, "it has load again"
            )
        assert load.poll() is None
        load.send_signal(signal.SIGINT)
        report = load.communicate()[0].decode()
    assert load.returncode == 0, report
    assert json.loads(report)["failures"] == 0


@pytest.mark.parametrize("fate", ["killed", "frozen"])
@pytest.mark.parametrize("language", ["cpp", "python"])
def test_losing_a_replica_in_mid_tensor_gives_the_right_result(
    start_server, cli, tmp_path, language, fate
):
    x = (np.arange(13 * 2**19) % 251 - 125).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    doomed, other = start_server(), start_server()

    def convert(addresses):
        if language == "python":
            with Client(addresses, piece_bytes=16384) as client:
                return client.convert(x, "int8")
        cli(
            "convert",
            "x.npy",
            "-o",
            "y.npy",
            "--to=int8",
            f"--server={addresses}",
            "--piece-size=5KiB",
        )
        return np.load(tmp_path / "y.npy")

    # The doomed replica's link stalls, so the call cannot end before the test has struck. The other
    # has a link only so that the two take like shares.
    with (
        slow_link(other.address) as sound,
        ThreadPoolExecutor() as threads,
        slow_link(doomed.address, up=Pace(allowance=x.nbytes / 8)) as stalling,
    ):
        result = threads.submit(convert, f"{stalling},{sound}")
        # A piece is counted before its answer is read, so one is not enough to show progress.
        wait_until(lambda: doomed.metric("elements_total") > x.size / 16, "it has done many pieces")
        assert not result.done()
        if fate == "frozen":
            doomed.child.send_signal(signal.SIGSTOP)
            wait([result], timeout=25)
        outlasted_the_freeze = result.done()
        doomed.child.kill()
        doomed.child.wait()
    assert outlasted_the_freeze or fate == "killed"
    np.testing.assert_array_equal(result.result(), x.astype(np.int8))
    assert other.metric("elements_total") < x.size  # The call did not start over.


@pytest.mark.native
def test_bench_makes_all_its_calls_however_long_they_take(server, cli):
    with slow_link(server.address, up=Pace(pause_seconds=0.2)) as link:
        flags = "--size=1KiB", "--concurrency=1", "--connections=1", "--calls=18", "--json"
        report = json.loads(cli("bench", f"--server={link}", *flags).stdout)
    assert report["calls"] == 18
    assert 0 < report["p50_seconds"] <= report["p99_seconds"] <= report["max_seconds"]


def test_old_connections_are_replaced_without_a_failed_call(start_server):
    server = start_server("--max_connection_age=200ms")
    stub, states = Stub(server.address), []
    stub.channel.subscribe(lambda state: states.append(state.name))
    deadline = time.monotonic() + 60
    while states.count("READY") < 3:
        assert stub.convert(cast([1])).output.data == b"\1"
        assert time.monotonic() < deadline
        time.sleep(0.03)
    stub.channel.close()
