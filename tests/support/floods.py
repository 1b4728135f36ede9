"""What clients of http2.py can send that costs them little and the server much."""

import gzip

import numpy as np

from narrowcast._wire import SCALE_RULES, SERVICE, ConvertRequest
from tests.support.wire import cast, dtype

EMPTY_ROWS = ConvertRequest(
    input={"dtype": dtype("float32"), "shape": [1_000_000, 0]},
    output_dtype=dtype("int8"),
    quantize={"rule": SCALE_RULES.number("absmax"), "block_shape": [1, -1]},
).SerializeToString()
ZEROS = gzip.compress(cast(np.zeros(2**20), "int64").SerializeToString())


def idle_calls(path, headers):
    return lambda client: b"".join(client.call(None, path, headers) for _ in range(100))


def malformed_calls(client):
    return b"".join(client.call(tiny_headers=450, verb="GET") for _ in range(2000))


def tiny_requests(client):
    return b"".join(client.call(EMPTY_ROWS) for _ in range(60))


def compressed_requests(client):
    return b"".join(client.call(ZEROS, gzip=True) for _ in range(60))


# The number of connections, and what each sends.
LOADS = {
    "idle calls with many headers": (160, idle_calls(SERVICE + "Convert", 225)),
    "idle health watches": (80, idle_calls("/grpc.health.v1.Health/Watch", 450)),
    "malformed calls": (8, malformed_calls),
    "tiny requests for large replies": (30, tiny_requests),
    "compressed requests for large replies": (30, compressed_requests),
}
