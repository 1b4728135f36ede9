"""Connections that are many, idle or gone."""

import resource
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.processes import wait_until
from harness.slow_clients import Pace, slow_link
from tests.support.wire import Stub, cast


def connect(address):
    return socket.create_connection(address.split(":"))


def open_files(server):
    return len(list(Path(f"/proc/{server.child.pid}/fd").iterdir()))


def test_the_soft_limit_on_files_is_raised(start_server):
    server = start_server(prefix=["prlimit", "--nofile=64:512"])
    assert resource.prlimit(server.child.pid, resource.RLIMIT_NOFILE) == (512, 512)


@pytest.mark.native
def test_more_idle_connections_than_files_leave_room_for_calls_and_scrapes(start_server):
    server = start_server(prefix=["prlimit", "--nofile=256:256"])
    with ExitStack() as stack:
        for _ in range(400):
            stack.enter_context(connect(server.address))
        stub = Stub(server.address)
        assert stub.convert(cast([1]), timeout=20).output.data == b"\1"
        assert stub.is_serving()
        assert server.metric("connections") < 256
        assert server.metric("connections_total") == 401
        assert server.metric("evicted_connections_total") > 401 - 256
    wait_until(lambda: server.metric("connections") == 1, "the closed ones are gone")


@pytest.mark.native
def test_connections_wait_while_the_server_has_no_file_to_spare(start_server):
    server = start_server()
    early = Stub(server.address)
    assert early.is_serving()
    limit = open_files(server) + 5
    resource.prlimit(server.child.pid, resource.RLIMIT_NOFILE, (limit, limit))
    with ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(connect(server.address))
        wait_until(lambda: "new connections must wait" in server.log(), "it runs out")
        assert early.convert(cast([1])).output.data == b"\1"
    assert Stub(server.address).convert(cast([2]), wait_for_ready=True).output.data == b"\2"


def test_an_idle_peer_that_has_vanished_is_closed(start_server):
    server = start_server("--transfer_timeout=1s")
    before = open_files(server)
    with slow_link(server.address, up=Pace(allowance=20_000)) as link:
        stub = Stub(link)
        stub.convert(cast([1]))
        assert open_files(server) > before
        stub.convert.future(cast([1] * 10_000), timeout=0.2).exception()
        wait_until(lambda: open_files(server) <= before, "the connection is closed")


def test_an_idle_client_may_send_keepalive_pings(start_server):
    options = {"keepalive_time_ms": 100, "keepalive_permit_without_calls": 1}
    stub, states = (
        Stub(start_server().address, **options, **{"http2.max_pings_without_data": 0}),
        [],
    )
    assert stub.is_serving()
    stub.channel.subscribe(lambda state: states.append(state.name))
    time.sleep(2)
    assert states == ["READY"]
    stub.channel.close()


def test_idle_connections_to_the_metrics_port_do_not_keep_a_scrape_waiting(server):
    with ExitStack() as stack:
        idle = [stack.enter_context(connect(server.address_of("metrics"))) for _ in range(24)]
        assert server.metric("ready") == 1
        # The scrape did not have to wait until one was dropped.
        for connection in idle:
            with pytest.raises(BlockingIOError):
                connection.recv(1, socket.MSG_DONTWAIT)
