import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from narrowcast._wire import MODES, SCALE_RULES, ConvertRequest
from tests.support.wire import Stub, cast, dtype, failure, tensor

F32, INT8 = dtype("float32"), dtype("int8")
ABSMAX, NVFP4 = SCALE_RULES.number("absmax"), SCALE_RULES.number("nvfp4")
MATRIX = np.ones((4, 6))


def shaped(shape, size, name="float32"):
    input = {"dtype": dtype(name), "shape": shape, "data": bytes(size)}
    return ConvertRequest(input=input, output_dtype=INT8)


def quantize(to="int8", **scaling):
    return cast(MATRIX, to, quantize=scaling)


def dequantize(**scaling):
    return ConvertRequest(input=tensor([1], "int8"), output_dtype=F32, dequantize=scaling)


BAD_REQUESTS = [
    (ConvertRequest(output_dtype=INT8), "input is missing"),
    (ConvertRequest(input={}, output_dtype=INT8), "input.dtype is not set"),
    (ConvertRequest(input={"dtype": 258}, output_dtype=INT8), "input.dtype is 258"),
    (ConvertRequest(input={"dtype": F32}), "output_dtype is not set"),
    (ConvertRequest(input={"dtype": F32}, output_dtype=-1), "output_dtype is -1"),
    (cast([1], rounding=257), "rounding is 257"),
    (cast([1], overflow=5), "overflow is 5"),
    (cast([1], rounding=MODES["rounding"].number("stochastic")), "stochastic needs a seed"),
    (cast([1], seed=0), "seed is for rounding stochastic only"),
    (cast([1], subnormals=9), "subnormals is 9"),
    (cast([1], first_index=-1), "first_index is -1"),
    (shaped([3], 10), "input.data has 10 bytes, but shape [3] of float32 needs 12"),
    (shaped([], 10), "input.data has 10 bytes, which is not a multiple of the 4"),
    (shaped([], 1, "int4"), "input.shape is empty, but int4 is packed"),
    (shaped([2, -1], 0), "input.shape [2, -1] has the negative dimension -1"),
    (shaped([2**32, 2**32], 0), "input.shape [4294967296, 4294967296] overflows"),
    (shaped([1] * 65, 4), "input.shape has 65 dimensions"),
    (shaped([1] * 100_000, 4), "bytes that are not tensor data"),
    (
        cast([1], "float16", rounding=MODES["rounding"].number("add-half-floor")),
        "float32 to an integer only",
    ),
    (cast([1], "float16", overflow=MODES["overflow"].number("wrap")), "the output is float16"),
    (cast([1], overflow=MODES["overflow"].number("nonfinite")), "int8 has neither"),
    (cast([1], report_error=True), "report_error is for a quantize only"),
    (quantize(), "quantize.scale and rule are both missing"),
    (quantize(rule=77), "quantize.rule is 77"),
    (quantize("int32", rule=ABSMAX), "an integer of 2 to 16 bits"),
    (quantize(rule=NVFP4), "rule nvfp4 needs float4_e2m1fn as its output, not int8"),
    (quantize(rule=ABSMAX, block_shape=[2]), "quantize.block_shape [2] must be empty or have"),
    (quantize(rule=ABSMAX, block_shape=[0, 1]), "each entry must be -1 or positive"),
    (quantize(rule=ABSMAX, scale_dtype=INT8), "must be float32 or bfloat16 or float16, not int8"),
    (quantize(rule=ABSMAX, zero_point=tensor([0], "int8")), "zero_point needs a given scale"),
    (quantize(rule=ABSMAX, global_scale=tensor([1])), "no use under rule absmax"),
    (quantize(rule=ABSMAX, range=tensor([2, 1])), "range 0 is from 2 to 1"),
    (quantize(rule=ABSMAX, range=tensor([1])), "range has shape [1], but needs [1, 1, 2]"),
    (quantize(block_shape=[1, -1], scale=tensor([1] * 6)), "scale has shape [6], but needs [4, 1]"),
    (quantize(block_shape=[1, 2], scale=tensor(np.ones((3, 4)))), "[3, 4], but needs [4, 3]"),
    (quantize(scale=tensor([1], "float64")), "not float64"),
    (quantize(scale=tensor([0])), "quantize.scale element 0 is 0, but it must be positive"),
    (quantize(scale=tensor([-1])), "scale element 0 is -1"),
    (quantize(scale=tensor([np.inf])), "scale element 0 is inf"),
    (quantize(scale=tensor([1]), zero_point=tensor([128], "int32")), "from -128 to 127"),
    (quantize(scale=tensor([1]), zero_point=tensor([2**40], "int64")), "far out of range"),
    (quantize(scale=tensor([1]), zero_point=tensor([0])), "must be an integer"),
    (quantize("float4_e2m1fn", rule=NVFP4, global_scale=tensor([0])), "global_scale is 0"),
    (dequantize(rule=ABSMAX), "dequantize.scale is missing"),
    (dequantize(scale=tensor([np.nan])), "dequantize.scale element 0 is nan"),
]


@pytest.mark.parametrize(("bad", "message"), BAD_REQUESTS, ids=[m for _, m in BAD_REQUESTS])
def test_a_bad_request_is_refused_before_any_device_work(server, stub, bad, message):
    batches = server.metric("batches_total")
    status = failure(stub.convert, bad)
    assert status.startswith("INVALID_ARGUMENT")
    assert message in status
    assert server.metric("batches_total") == batches


def test_bytes_that_are_no_request_are_refused(stub):
    assert (
        failure(stub.convert_bytes, b"\xff\xff")
        == "INVALID_ARGUMENT: the message is not a valid ConvertRequest"
    )
    assert failure(
        stub.channel.unary_unary("/narrowcast.v1.ConverterService/Other"), b""
    ).startswith("UNIMPLEMENTED")


def test_the_limit_holds_for_inputs_outputs_and_scales(start_server):
    stub = Stub(start_server("--max_message_bytes=4KiB").address)
    assert len(stub.convert(cast(np.ones(1024), "int32")).output.data) == 4096
    assert failure(stub.convert, cast(np.ones(1025))).startswith(
        "RESOURCE_EXHAUSTED: input.data has 4100 bytes, but --max_message_bytes is 4096"
    )
    assert "the output would have 8192 bytes" in failure(stub.convert, cast(np.ones(1024), "int64"))
    many_scales = cast(np.ones((0, 2**40)), quantize={"rule": ABSMAX, "block_shape": [-1, 1]})
    assert "the output and its scales would have" in failure(stub.convert, many_scales)


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_an_oversized_message_is_refused_without_being_buffered(start_server, compression):
    server = start_server("--max_message_bytes=1MiB")
    stub = Stub(server.address)
    assert stub.convert(cast(np.full(1000, 7)), compression=compression).output.data == b"\7" * 1000
    before = server.memory("VmHWM")
    huge = shaped([2**26], 2**28)
    assert failure(stub.convert, huge, compression=compression).startswith("RESOURCE_EXHAUSTED")
    assert failure(list, stub.stream(iter([huge]), compression=compression)).startswith(
        "RESOURCE_EXHAUSTED"
    )
    assert server.memory("VmHWM") - before < 2**26


@pytest.mark.parametrize(("shape", "wanted"), [([], [0]), ([0], [0]), ([3, 0, 2], [3, 0, 2])])
def test_an_empty_tensor_is_valid(stub, shape, wanted):
    reply = stub.convert(shaped(shape, 0))
    assert (reply.output.dtype, reply.output.shape, reply.output.data) == (INT8, wanted, b"")
    assert reply.device in ("cpu", "cuda:0")


def test_a_range_error_names_the_first_element(stub):
    request = cast([1, 2, 300.5, 400], overflow=MODES["overflow"].number("error"), first_index=10)
    assert failure(stub.convert, request).startswith("OUT_OF_RANGE: input element 12 is 300.5")


def test_a_stream_answers_in_order_and_ends_at_its_first_bad_piece(stub):
    sizes = [2_000_000, 1, 0, 300_000, 5] * 3
    pieces = [cast(np.full(size, i)) for i, size in enumerate(sizes)]
    replies = stub.stream(iter([*pieces, shaped([3], 10), *pieces]))
    for i, size in enumerate(sizes):
        assert next(replies).output.data == bytes([i]) * size
    assert "input.data has 10 bytes" in failure(next, replies)
    assert list(stub.stream(iter([]))) == []


def test_real_weights_from_64_clients_match_numpy(server, real_weights):
    references = {
        "toward-zero": lambda x: np.trunc(x),
        "half-up": lambda x: np.floor(x.astype(np.float64) + 0.5),
        "add-half-floor": lambda x: np.floor(x + np.float32(0.5)),
    }
    targets = {"int8": 1000, "int32": 2**34}  # So that many values saturate, and many do not.
    jobs = [(w, to, mode) for w in real_weights.values() for to in targets for mode in references]

    def work(client):
        stub, overflows = Stub(server.address), 0
        for weights, to, mode in jobs[client::64]:
            x, limits = weights * np.float32(targets[to]), np.iinfo(to)
            rounded = references[mode](x).astype(np.float64)
            wanted = rounded.clip(limits.min, limits.max)
            reply = stub.convert(cast(x, to, rounding=MODES["rounding"].number(mode)))
            assert reply.output.data == wanted.astype(to).tobytes()
            assert reply.overflow_count == np.count_nonzero(wanted != rounded)
            overflows += reply.overflow_count
        return overflows

    with ThreadPoolExecutor(64) as clients:
        overflows = sum(clients.map(work, range(64)))
    assert 0.001 < overflows / sum(weights.size for weights, _, _ in jobs) < 0.5


def test_grpcurl_finds_convert_through_reflection(server):
    request = {
        "input": {"dtype": "DATA_TYPE_FLOAT32", "data": "AACWQwAAIMA="},
        "output_dtype": "DATA_TYPE_INT8",
    }
    command = [
        "grpcurl",
        "-plaintext",
        "-d",
        json.dumps(request),
        server.address,
        "narrowcast.v1.ConverterService/Convert",
    ]
    reply = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    assert (reply["output"]["data"], reply["overflow_count"]) == (
        "f/4=",
        "1",
    )  # 300, -2.5 to 127, -2


def test_grpcurl_finds_health_through_reflection(server):
    command = ["grpcurl", "-plaintext", server.address, "grpc.health.v1.Health/Check"]
    reply = subprocess.run(command, check=True, capture_output=True).stdout
    assert json.loads(reply) == {"status": "SERVING"}


def test_metrics_count_by_code_and_pair(start_server):
    server = start_server()
    stub = Stub(server.address)
    stub.convert(cast([1, np.nan, 1e9], "int16"))
    list(stub.stream(iter([cast([1, 2], "int16")] * 2)))
    failure(stub.convert, shaped([3], 10))
    pair = {"input_dtype": "float32", "output_dtype": "int16"}
    totals = ["requests", "elements", "input_bytes", "output_bytes", "overflows", "nans"]
    assert [server.metric(f"{name}_total", **pair) for name in totals] == [3, 7, 28, 14, 1, 1]
    assert server.metric("requests_total", code="INVALID_ARGUMENT", output_dtype="int8") == 1
    batches = server.metric("batches_total")
    assert 2 <= batches <= server.metric("kernel_launches_total") <= 3
    assert server.metric("batch_requests_sum") == 3
    stages = [
        server.metric("stage_duration_seconds_count", stage=s)
        for s in ("queue", "staging", "device", "total")
    ]
    assert stages == [3, batches, batches, 3]
