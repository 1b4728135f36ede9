"""Loads that cost a client little and the server much. None passes the manual's formula."""

import gzip
import socket
from contextlib import ExitStack

import numpy as np
import pytest

from harness.processes import wait_until
from tests.conftest import has_gpu
from tests.support import http2
from tests.support.floods import LOADS
from tests.support.wire import Stub, cast, failure, wait_until_empty

pytestmark = [pytest.mark.native, pytest.mark.memory]

MIB = 2**20


@pytest.mark.parametrize("load", LOADS)
def test_the_bound_holds_and_a_healthy_client_is_served(start_server, load):
    # With no timeout in reach, only admission can let a healthy call through.
    flags = "--max_inflight_bytes=64MiB", "--max_queued_calls=256", "--transfer_timeout=1h"
    server = start_server(*flags)
    connections, frames = LOADS[load]
    with ExitStack() as stack:
        clients = [
            stack.enter_context(http2.DeafClient(server.address)) for _ in range(connections)
        ]
        for client in clients:
            client.send(frames(client), seconds=0.05)
        stub = Stub(server.address)
        for count in (256, MIB, 256, MIB):
            assert server.metric("queued_calls") <= 256
            assert stub.convert(cast(np.ones(count)), timeout=60).output.data == b"\1" * count
        assert stub.is_serving()
    wait_until_empty(server)
    peak = server.memory("VmHWM")
    print(f"the peak was {peak / MIB:.0f} MiB")
    assert peak < (2 * 64 + 256 + 256 * has_gpu()) * MIB


@pytest.mark.parametrize("headers", [0, 450])
def test_an_idle_call_is_charged_for_all_that_it_takes(start_server, headers):
    server = start_server("--device=cpu", "--max_inflight_bytes=1GiB")
    path, before = "/grpc.health.v1.Health/Check", server.memory()
    with http2.DeafClient(server.address) as client:
        calls = b"".join(client.call(None, path, headers) for _ in range(1000))
        client.send(calls + client.call(cast([1]).SerializeToString()))
        wait_until(lambda: server.metric("requests_total") == 1, "they have all arrived")
        assert server.memory() - before < server.metric("inflight_bytes") + 4 * MIB


def test_metadata_is_taken_up_to_its_limit(stub):
    for _ in range(20):
        assert stub.convert(cast([1]), metadata=[("token", "x" * 15_000)]).output.data == b"\1"
    refusal = failure(stub.convert, cast([1]), metadata=[("token", "x" * 17_000)])
    assert refusal.startswith("RESOURCE_EXHAUSTED")


def test_replies_that_wait_in_the_kernel_are_charged_for(start_server):
    server = start_server("--device=cpu")
    request = gzip.compress(cast(np.zeros(MIB // 2)).SerializeToString())
    with http2.DeafClient(server.address, http2.LARGEST_WINDOW) as client:
        client.send(client.call(request, gzip=True) + client.call(request, gzip=True))
        wait_until(lambda: server.metric("requests_total") == 2, "both are answered")
        wait_until(lambda: MIB / 2 < server.metric("inflight_bytes") < 2 * MIB, "they count")
    wait_until_empty(server)


def test_the_metrics_port_keeps_only_its_newest_connections(server):
    address = server.address_of("metrics").split(":")
    with ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection(address)) for _ in range(40)]
        assert server.metric("ready") == 1
        assert idle[0].recv(1, socket.MSG_DONTWAIT) == b""
