"""The service as a stock gRPC client sees it, with none of our clients in between."""

import grpc
import numpy as np
import pytest

from harness.processes import wait_until
from narrowcast._wire import DATA_TYPES, SERVICE, ConvertRequest, ConvertResponse, message_class

StreamRequest = message_class("ConvertStreamRequest")
StreamResponse = message_class("ConvertStreamResponse")


def dtype(name):
    return DATA_TYPES.number(name)


def tensor(values, name="float32"):
    array = np.asarray(values, name)
    return {"dtype": dtype(name), "shape": array.shape, "data": array.tobytes()}


def cast(values, to="int8", **fields):
    return ConvertRequest(input=tensor(values), output_dtype=dtype(to), **fields)


class Stub:
    def __init__(self, address, credentials=None, **options):
        options = {"max_receive_message_length": -1, "use_local_subchannel_pool": 1, **options}
        options = [(f"grpc.{name}", value) for name, value in options.items()]
        self.channel = (
            grpc.secure_channel(address, credentials, options)
            if credentials
            else grpc.insecure_channel(address, options)
        )
        codecs = ConvertRequest.SerializeToString, ConvertResponse.FromString
        self.convert = self.channel.unary_unary(SERVICE + "Convert", *codecs)
        self.convert_bytes = self.channel.unary_unary(SERVICE + "Convert")
        # The same method, but free to send its request late or to leave its reply unread.
        self.convert_slowly = self.channel.stream_stream(SERVICE + "Convert", *codecs)
        self.stream = self.channel.stream_stream(
            SERVICE + "ConvertStream",
            lambda piece: StreamRequest(piece=piece).SerializeToString(),
            lambda raw: StreamResponse.FromString(raw).piece,
        )

    def is_serving(self, service=""):
        """The request's one field is a name, and the reply's a status, where 1 is SERVING."""
        check = self.channel.unary_unary("/grpc.health.v1.Health/Check")
        return check(bytes([0x0A, len(service)]) + service.encode(), timeout=30) == b"\x08\x01"


def failure(call, *args, **kwargs):
    """The code and message that a call fails with."""
    with pytest.raises(grpc.RpcError) as caught:
        call(*args, **kwargs)
    return f"{caught.value.code().name}: {caught.value.details()}"


def wait_until_empty(server):
    gauges = "queued_calls", "queued_requests", "streams_busy", "inflight_bytes"
    wait_until(lambda: not any(map(server.metric, gauges)), "the pools are empty")
