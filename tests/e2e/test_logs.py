import json
import re

import grpc
import pytest

from harness.processes import wait_until
from narrowcast import Client, OutOfRangeError
from narrowcast._wire import MODES
from tests.support.wire import Stub, cast, failure

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
OVERFLOWING = cast([1, 300], overflow=MODES["overflow"].number("error"))


def events(server, message):
    """Every line must be JSON."""
    wait_until(lambda: message in server.log(), "it is logged")
    lines = map(json.loads, server.log().splitlines())
    return [line for line in lines if line["message"] == message]


def test_a_failed_call_logs_one_line_that_explains_it(start_server):
    server = start_server("--log_format=json")
    stub = Stub(server.address)
    stub.convert(cast([1]))
    metadata = ("x-request-id", "order 17"), ("traceparent", TRACE)
    error = stub.convert.future(OVERFLOWING, metadata=metadata).exception()
    assert dict(error.trailing_metadata())["x-request-id"] == "order 17"
    [line] = events(server, "call failed")
    wanted = {
        "level": "warning",
        "status": "OUT_OF_RANGE",
        "error": error.details(),
        "request_id": "order 17",
        "traceparent": TRACE,
        "input_dtype": "float32",
        "output_dtype": "int8",
        "elements": 2,
        "request_bytes": OVERFLOWING.ByteSize(),
    }
    assert {key: line[key] for key in wanted} == wanted
    assert "127.0.0.1:" in line["peer"]
    stages = [line[f"{stage}_ms"] for stage in ("wait", "receive", "queue", "convert", "send")]
    assert 0 < sum(stages) <= line["total_ms"] + 0.01


def test_a_slow_call_is_logged_under_the_id_that_it_was_given(start_server):
    server = start_server("--log_format=json", "--slow_call_threshold=1us")
    _, call = Stub(server.address).convert.with_call(cast([1]))
    [line] = events(server, "slow call")
    assert line["status"] == "OK"
    assert line["request_id"] == dict(call.trailing_metadata())["x-request-id"]


def test_our_clients_errors_show_the_id_that_the_log_has(start_server, cli):
    server = start_server("--log_format=json")
    with Client(server.address) as client, pytest.raises(OutOfRangeError) as caught:
        client.convert([300.0], "int8", overflow="error")
    flags = "--to=int8", "--overflow=error", f"--server={server.address}"
    message = cli("convert", "300", *flags, status=None).stderr
    wait_until(lambda: len(events(server, "call failed")) == 2, "both are logged")
    first, second = (line["request_id"] for line in events(server, "call failed"))
    assert first == caught.value.request_id != second
    assert first in str(caught.value)
    assert second in message


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_a_callers_text_cannot_forge_a_line_or_drive_a_terminal(start_server, log_format):
    server = start_server(f"--log_format={log_format}")
    stub, before = Stub(server.address), server.log()
    forged = '" status=OK \\'
    call = stub.channel.unary_unary("/a/b\x1b[2J\u202e")
    assert failure(call, b"", metadata=[("x-request-id", forged)]).startswith("UNIMPLEMENTED")
    wait_until(lambda: "call failed" in server.log(), "it is logged")
    [line] = server.log().removeprefix(before).splitlines()
    assert line.isascii()
    assert line.isprintable()
    assert json.dumps(forged) in line


def test_a_flood_of_failures_is_limited_and_counted(start_server):
    server = start_server()
    stub = Stub(server.address)
    for _ in range(10):
        for call in [stub.convert.future(OVERFLOWING) for _ in range(100)]:
            assert call.code() == grpc.StatusCode.OUT_OF_RANGE

    def accounted_for():
        return server.log().count("call failed") + server.metric("log_lines_dropped_total")

    wait_until(lambda: accounted_for() == 1000, "each is logged or counted")
    assert server.metric("log_lines_dropped_total") > 0


@pytest.mark.parametrize(
    ("level", "wanted"), [("debug", ["ended", "failed"]), ("info", ["failed"])]
)
def test_the_level_chooses_the_lines(start_server, level, wanted):
    server = start_server(f"--log_level={level}")
    stub = Stub(server.address)
    stub.convert(cast([1]))
    failure(stub.convert, OVERFLOWING)
    assert server.stop() == 0
    assert sorted(re.findall(r"\] call (\w+)", server.log())) == wanted
