"""Metadata, request ids and interceptors."""

import asyncio
import contextvars
import pickle
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from narrowcast import AsyncClient, Client, Error, InvalidArgumentError

TRACE = contextvars.ContextVar("trace", default=None)


class Spy(grpc.GenericRpcHandler):
    """A server that notes each call's own metadata, and is unavailable."""

    def __init__(self):
        self.seen = []

    def service(self, details):
        self.seen.append({k: v for k, v in details.invocation_metadata if k != "user-agent"})
        return grpc.unary_unary_rpc_method_handler(
            lambda _, context: context.abort(grpc.StatusCode.UNAVAILABLE, "no")
        )


class Tracer(grpc.UnaryUnaryClientInterceptor, grpc.StreamStreamClientInterceptor):
    def __init__(self):
        self.seen = []

    def intercept_unary_unary(self, continuation, details, request):
        request_id = dict(details.metadata)["x-request-id"]
        self.seen.append((details.method.rsplit("/", 1)[1], request_id, TRACE.get()))
        return continuation(
            details._replace(metadata=[*details.metadata, ("traced", "yes")]), request
        )

    intercept_stream_stream = intercept_unary_unary


@pytest.fixture
def spy():
    spy = Spy()
    with ThreadPoolExecutor(2) as threads:
        server = grpc.server(threads, [spy])
        spy.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        yield spy
        server.stop(None).wait()


def convert(client, x):
    result = client.convert(x, "int8")
    return asyncio.run(result) if isinstance(client, AsyncClient) else result


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_every_attempt_has_the_clients_metadata_and_the_calls(spy, kind):
    metadata = {"Authorization": "Bearer a", "tenant": "old"}
    client = kind(spy.address, max_attempts=2, metadata=metadata, interceptors=[Tracer()])
    order = client.with_metadata([("TENANT", "new"), ("key-bin", b"\xff")], request_id="order 17")
    common = {"authorization": "Bearer a", "traced": "yes"}
    for sender in order, pickle.loads(pickle.dumps(order)):
        with pytest.raises(Error, match=r"\(request order 17\)"):
            convert(sender, [1.0])
    assert (
        spy.seen
        == [{**common, "tenant": "new", "key-bin": b"\xff", "x-request-id": "order 17"}] * 4
    )
    with pytest.raises(Error) as caught:
        convert(client, [1.0])
    assert (
        spy.seen[4:] == [{**common, "tenant": "old", "x-request-id": caught.value.request_id}] * 2
    )


@pytest.mark.parametrize("kind", [Client, AsyncClient])
@pytest.mark.parametrize("shared", [False, True])
def test_an_interceptor_sees_every_piece_in_the_callers_context(region_server, kind, shared):
    tracer, x = Tracer(), np.arange(100_000, dtype=np.float32) % 100
    client = kind(
        region_server.address, shared_memory=shared, piece_bytes=2**17, interceptors=[tracer]
    )

    def traced():
        TRACE.set("span")
        return convert(client.with_metadata(request_id="big"), x)

    np.testing.assert_array_equal(contextvars.Context().run(traced), x.astype(np.int8))
    getattr(client, "blocking", client).close()
    methods, ids, traces = zip(*tracer.seen, strict=True)
    assert (set(ids), set(traces)) == ({"big"}, {"span"})
    assert methods.count("Convert") == 4
    assert ("ShareRegion" in methods) == shared


@pytest.mark.parametrize("size", [1, 100_000])
def test_an_interceptors_own_exception_reaches_the_caller(server, size):
    class Failing(grpc.UnaryUnaryClientInterceptor):
        def intercept_unary_unary(self, continuation, details, request):
            if details.method.endswith("/Convert"):
                raise PermissionError("no token")
            return continuation(details, request)

    with (
        Client(server.address, interceptors=[Failing()]) as client,
        pytest.raises(PermissionError, match="no token"),
    ):
        client.convert(np.ones(size), "int8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metadata": {"a b": "secret"}}, "'a b' needs a name of"),
        ({"metadata": {"grpc-timeout": "secret"}}, "set by gRPC itself"),
        ({"metadata": {"token": "secret\n"}}, "printable ASCII"),
        ({"metadata": {"token": b"secret"}}, "end the name with -bin"),
        ({"metadata": {"token-bin": "secret"}}, "needs bytes"),
        ({"metadata": ("id", "secret")}, "pairs"),
        ({"metadata": {"x-request-id": "secret" * 22}}, "1 to 128"),
        ({"interceptors": [print]}, "not one of grpc's client interceptors"),
    ],
)
def test_what_grpc_cannot_send_is_refused_at_once_and_no_value_is_shown(options, message):
    with pytest.raises(InvalidArgumentError, match=message) as caught:
        Client("unix:none", **options)
    assert "secret" not in str(caught.value)
